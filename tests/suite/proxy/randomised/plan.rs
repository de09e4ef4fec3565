//! What both ends do in one exchange. Each works it out from the request's number alone.

use fastrand::Rng;

use crate::support::{FINISH, TOKEN};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    ClientLeavesInHead,
    ClientLeavesInUpload,
    ClientLeavesWaiting,
    ClientLeavesInResponse,
    ServerClosesBeforeHead,
    ServerClosesInBody,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Length,
    Chunked,
    UntilClose,
}

#[derive(Debug)]
pub struct Plan {
    pub number: u64,
    pub fault: Option<Fault>,
    /// Whether a side that leaves resets its connection.
    pub resets: bool,
    /// It is sent before the response to the one before has been read.
    pub is_pipelined: bool,
    /// The server answers before it reads the request's body.
    pub answers_early: bool,
    pub request_framing: Framing,
    pub response_framing: Framing,
    pub has_interim_response: bool,
    pub announces_close: bool,
    request_words: usize,
    response_tokens: usize,
}

impl Plan {
    pub fn new(number: u64) -> Self {
        use Fault::*;
        use Framing::*;
        let mut rng = Rng::with_seed(number);
        let faults = [
            ClientLeavesInHead,
            ClientLeavesInUpload,
            ClientLeavesWaiting,
            ClientLeavesInResponse,
            ServerClosesBeforeHead,
            ServerClosesInBody,
        ];
        let fault = faults.get(rng.usize(..24)).copied();
        let [resets, is_pipelined, is_early, has_interim_response, announces_close, is_large] =
            [2, 3, 6, 8, 8, 8].map(|one_in| rng.usize(..one_in) == 0);
        let answers_early = is_early && fault.is_none();
        // A body that only a close ends looks whole when it is cut.
        let framings = if fault == Some(ServerClosesInBody) { 3 } else { 4 };
        Self {
            number,
            fault,
            resets,
            is_pipelined,
            answers_early,
            request_framing: [Length, Length, Length, Chunked][rng.usize(..4)],
            response_framing: [Chunked, Chunked, Length, UntilClose][rng.usize(..framings)],
            has_interim_response,
            announces_close,
            // A client here writes before it reads, so what it writes meanwhile must fit a socket.
            request_words: rng.usize(1..if is_large && !is_pipelined { 20_000 } else { 50 }),
            response_tokens: rng.usize(2..if is_large && !answers_early { 2000 } else { 20 }),
        }
    }

    pub fn client_leaves(&self) -> bool {
        use Fault::{ServerClosesBeforeHead, ServerClosesInBody};
        !matches!(self.fault, None | Some(ServerClosesBeforeHead | ServerClosesInBody))
    }

    pub fn request_body(&self) -> Vec<u8> {
        let prompt: String = self.words(self.request_words).collect();
        format!(r#"{{"stream":true,"messages":[{{"role":"user","content":"{prompt}"}}]}}"#).into()
    }

    pub fn response_body(&self) -> Vec<u8> {
        let event = |word| TOKEN.replace("\"a\"", &format!("\"{word}\""));
        (self.words(self.response_tokens).map(event).collect::<String>() + FINISH).into()
    }

    /// How much of the response's body the server sends before a fault. The finish is not in it.
    pub fn response_cut(&self) -> usize {
        Rng::with_seed(!self.number).usize(1..self.response_tokens * TOKEN.len())
    }

    fn words(&self, count: usize) -> impl Iterator<Item = String> {
        (0..count).map(|index| format!(" {}.{index}", self.number))
    }
}
