# streamtap with somewhere to look at everything it exports. It runs the demo, unless UPSTREAM is set:
#
#   docker compose up --build
#   UPSTREAM=http://host.docker.internal:8000 docker compose up --build
#
# Nothing here has a password, so every port is published on loopback only.
name: streamtap

services:
  streamtap:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    image: ${STREAMTAP_IMAGE:-streamtap:local}
    command: ${UPSTREAM:+serve --upstream }${UPSTREAM:-demo}
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      # Prometheus scrapes the metrics instead.
      OTEL_METRICS_EXPORTER: none
    ports:
      - 127.0.0.1:8400:8400
      - 127.0.0.1:8401:8401
    extra_hosts:
      - host.docker.internal:host-gateway
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # The default drain of 10 minutes, and up to 5 s for the last flush.
    stop_grace_period: 620s
    depends_on: [collector]

  collector:
    image: otel/opentelemetry-collector:0.136.0
    volumes:
      - ./collector.yaml:/etc/otelcol/config.yaml:ro
    depends_on: [jaeger]

  jaeger:
    image: jaegertracing/jaeger:2.11.0
    ports:
      - 127.0.0.1:16686:16686

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamtap.json
    volumes:
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/streamtap.yaml:ro
      - ./grafana-datasources.yaml:/etc/grafana/provisioning/datasources/streamtap.yaml:ro
      - ../grafana/streamtap.json:/etc/grafana/dashboards/streamtap.json:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [jaeger, prometheus]
