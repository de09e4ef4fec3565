//! The connection to a collector over gRPC.

use std::time::Duration;

use http::{HeaderMap, Uri};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use tonic::Request;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

use super::response::{OtlpError, PartialSuccess, Reply};
use crate::config::OtlpTarget;

/// By default, gRPC servers disconnect a client that pings more often than every five minutes.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(330);

pub struct GrpcTransport {
    pub channel: Channel,
    pub metadata: MetadataMap,
    gzip: bool,
}

impl GrpcTransport {
    pub fn new(
        target: &OtlpTarget,
        uri: Uri,
        headers: HeaderMap,
        tls: Option<ClientTlsConfig>,
    ) -> Result<Self, tonic::transport::Error> {
        let mut endpoint = Endpoint::from(uri).connect_timeout(target.timeout);
        if let Some(config) = tls {
            endpoint = endpoint.tls_config(config)?;
        }
        // Without pings, a collector that vanished would hold the one connection forever.
        let channel = endpoint.http2_keep_alive_interval(KEEP_ALIVE_INTERVAL).connect_lazy();
        Ok(Self { channel, metadata: MetadataMap::from_headers(headers), gzip: target.gzip })
    }

    pub async fn send_metrics(&self, message: ExportMetricsServiceRequest) -> Reply {
        let mut client = MetricsServiceClient::new(self.channel.clone());
        if self.gzip {
            // grpc-go answers in the encoding of the request.
            client = client.send_compressed(Gzip).accept_compressed(Gzip);
        }
        let mut request = Request::new(message);
        *request.metadata_mut() = self.metadata.clone();
        let response = client.export(request).await.map_err(|it| OtlpError::from_grpc(&it))?;
        let partial = response.into_inner().partial_success.unwrap_or_default();
        Ok(PartialSuccess::new(partial.rejected_data_points, partial.error_message))
    }
}
