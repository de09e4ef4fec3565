//! The responses that are open on one WebSocket, and which of them each message belongs to.

use std::sync::Arc;
use std::time::Instant;

use http::{request, response};

use crate::dialect::{Envelope, MessageRole};
use crate::exchange::inference::InferenceObserver;
use crate::exchange::{EndReason, Meter, ObserverFactory};
use crate::proxy::Observer;
use crate::record::{Api, Note};

/// Far more than a client has in flight. Past it, the connection is no longer measured.
const MAX_OPEN_RESPONSES: usize = 256;
const MAX_DOUBTFUL_ERROR_BYTES: usize = 4096;

pub struct Lanes {
    pub factory: Arc<ObserverFactory>,
    /// The handshake, which gives every response its labels and its session.
    request: request::Parts,
    response: response::Parts,
    /// In the order of their requests.
    open: Vec<OpenResponse>,
    /// The lane whose response has just been ended by an error.
    failed_lane: Option<LaneId>,
    /// The client has sent more than requests since the last response ended.
    has_other_messages: bool,
    /// Why the client's or the server's messages can no longer be read.
    pub requests_lost: Option<Note>,
    responses_lost: Option<Note>,
}

type LaneId = Option<Box<str>>;

struct OpenResponse {
    lane: LaneId,
    observer: Box<InferenceObserver>,
    has_events: bool,
    was_created: bool,
    /// An error that may concern another message. What comes next on the lane shows whether it does.
    doubtful_error: Option<(Instant, Box<[u8]>)>,
}

impl OpenResponse {
    fn read(&mut self, at: Instant, head: &response::Parts, event: Option<&[u8]>) {
        if !std::mem::replace(&mut self.has_events, true) {
            self.observer.response_head(at, head);
        }
        match event {
            Some(event) => self.observer.response_data(at, event),
            None => self.observer.measure(Meter::miss_event),
        }
    }

    /// Nothing more came for it, so a doubtful error was its own.
    fn conclude(mut self, mut at: Instant, head: &response::Parts, mut ending: EndReason) {
        if let Some((failed_at, error)) = self.doubtful_error.take() {
            (at, ending) = (failed_at, EndReason::Clean);
            self.read(at, head, Some(&error));
        }
        self.observer.conclude(at, ending);
    }
}

fn lane_of(envelope: Envelope<'_>) -> LaneId {
    const MAX_BYTES: usize = 256;
    envelope.lane.map(|lane| lane.clipped(MAX_BYTES).into())
}

impl Lanes {
    pub fn new(
        factory: Arc<ObserverFactory>,
        request: request::Parts,
        response: response::Parts,
    ) -> Self {
        let (open, failed_lane, has_other_messages, requests_lost, responses_lost) =
            Default::default();
        Self {
            factory,
            request,
            response,
            open,
            failed_lane,
            has_other_messages,
            requests_lost,
            responses_lost,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn observers(&mut self) -> impl Iterator<Item = &mut InferenceObserver> {
        self.open.iter_mut().map(|response| &mut *response.observer)
    }

    /// An observer that yields a record only if it is passed to [`Self::push`].
    pub fn new_observer(&self, at: Instant) -> Box<InferenceObserver> {
        let record = self.factory.open_record(Api::OpenAiResponses, &self.request, at);
        let mut observer = InferenceObserver::new(self.factory.clone(), record, &self.request, at);
        observer.use_websocket();
        Box::new(observer)
    }

    pub fn push(&mut self, at: Instant, envelope: Envelope<'_>, observer: Box<InferenceObserver>) {
        if self.open.len() == MAX_OPEN_RESPONSES {
            self.lose_responses(Note::OversizedEvent);
            self.open.remove(0).conclude(at, &self.response, EndReason::Clean);
        }
        let lane = lane_of(envelope);
        self.open.push(OpenResponse {
            lane,
            observer,
            has_events: false,
            was_created: false,
            doubtful_error: None,
        });
        if let Some(note) = self.responses_lost {
            self.lose_responses(note);
        }
    }

    pub fn other_client_message(&mut self) {
        self.has_other_messages = true;
    }

    pub fn can_read_responses(&self) -> bool {
        self.responses_lost.is_none()
    }

    pub fn lose_responses(&mut self, note: Note) {
        self.responses_lost = Some(note);
        self.observers().for_each(|observer| observer.stop_measuring(note));
    }

    /// `event` is `None` if the message was too large to hold.
    pub fn server_message(&mut self, at: Instant, envelope: Envelope<'_>, event: Option<&[u8]>) {
        let role = envelope.role;
        let (lane, failed_lane) = (lane_of(envelope), self.failed_lane.take());
        let repeats_error = role == MessageRole::Failed && failed_lane.as_ref() == Some(&lane);
        if repeats_error
            || matches!(role, MessageRole::Other | MessageRole::Create) && event.is_some()
        {
            return;
        }
        let position = match role {
            MessageRole::Created => self.begin_response(at, envelope, &lane),
            // The start of an oversized message may not name its lane, and an error need not.
            _ if lane.is_none() && self.open.len() == 1 => Some(0),
            _ => self.position_of(&lane),
        };
        let Some(position) = position else { return };
        let second = self.second_request(position);
        let is_doubtful = role == MessageRole::Error
            && (envelope.is_about_other_message || self.has_other_messages || second.is_some());
        if let Some(error) = event.filter(|it| is_doubtful && it.len() <= MAX_DOUBTFUL_ERROR_BYTES)
        {
            // The server refuses a second request while the first one runs, and says so.
            let is_second_s = !self.has_other_messages && envelope.is_about_other_message;
            let owner = second.filter(|_| is_second_s);
            self.open[owner.unwrap_or(position)].doubtful_error = Some((at, error.into()));
            if let Some(owner) = owner {
                self.open.remove(owner).conclude(at, &self.response, EndReason::Clean);
            }
            return;
        }
        // The response goes on, so the error was the second request's, or no request's.
        let error = self.open[position].doubtful_error.take_if(|_| role != MessageRole::Failed);
        if let Some(second) = second.filter(|_| error.is_some() && !self.has_other_messages) {
            let refused = OpenResponse { doubtful_error: error, ..self.open.remove(second) };
            refused.conclude(at, &self.response, EndReason::Clean);
        }
        self.open[position].read(at, &self.response, event);
        if matches!(role, MessageRole::Last | MessageRole::Failed | MessageRole::Error) {
            let response = self.open.remove(position);
            self.failed_lane = Some(response.lane).filter(|_| role == MessageRole::Error);
            self.has_other_messages = false;
            response.observer.conclude(at, EndReason::Clean);
        }
    }

    /// The next request on the lane of a response that has begun.
    fn second_request(&self, position: usize) -> Option<usize> {
        let first = Some(&self.open[position]).filter(|first| first.was_created)?;
        (position + 1..self.open.len()).find(|&later| self.open[later].lane == first.lane)
    }

    fn position_of(&self, lane: &LaneId) -> Option<usize> {
        self.open.iter().position(|response| response.lane == *lane)
    }

    fn begin_response(
        &mut self,
        at: Instant,
        envelope: Envelope<'_>,
        lane: &LaneId,
    ) -> Option<usize> {
        // The end of the one before was not seen.
        if let Some(position) = self.position_of(lane).filter(|&it| self.open[it].was_created) {
            self.open.remove(position).conclude(at, &self.response, EndReason::Clean);
        }
        // After steering, the server begins a response that no message asked for.
        if self.position_of(lane).is_none() {
            let mut observer = self.new_observer(at);
            observer.request_end(None);
            if let Some(note) = self.requests_lost {
                observer.stop_measuring(note);
            }
            self.push(at, envelope, observer);
        }
        self.position_of(lane).inspect(|&position| self.open[position].was_created = true)
    }

    pub fn end_all(&mut self, at: Instant, mut ending: EndReason) {
        // They may well have finished long ago.
        if self.responses_lost.is_some() && ending != EndReason::Aborted {
            ending = EndReason::Clean;
        }
        self.open.drain(..).for_each(|response| response.conclude(at, &self.response, ending));
    }
}
