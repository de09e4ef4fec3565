//! HTTP/1 over a connection that may break at any byte.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use fastrand::Rng;
use socket2::SockRef;

use super::plan::Framing;
use crate::support::{Message, TEST_TIMEOUT};

pub trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

pub struct Wire {
    stream: BufReader<Box<dyn Transport>>,
    tcp: TcpStream,
    rng: Rng,
}

impl Wire {
    /// `stream` is `tcp`, or TLS over it.
    pub fn new(tcp: TcpStream, stream: Box<dyn Transport>, seed: u64) -> Self {
        tcp.set_nodelay(true).ok();
        tcp.set_read_timeout(Some(TEST_TIMEOUT)).ok();
        tcp.set_write_timeout(Some(TEST_TIMEOUT)).ok();
        Self { stream: BufReader::new(stream), tcp, rng: Rng::with_seed(seed) }
    }

    /// The header that announces `framing`, and the body as it is written. Only the first `cut`
    /// bytes of the body are in it, if that is given.
    pub fn frame(
        &mut self,
        framing: Framing,
        body: &[u8],
        cut: Option<usize>,
    ) -> (String, Vec<u8>) {
        let sent = &body[..cut.unwrap_or(body.len())];
        match framing {
            Framing::Length => (format!("Content-Length: {}\r\n", body.len()), sent.into()),
            Framing::UntilClose => (String::new(), sent.into()),
            Framing::Chunked => {
                let pieces = self.pieces(sent).into_iter().chain(cut.is_none().then_some(&[][..]));
                let chunk =
                    |it: &[u8]| [format!("{:x}\r\n", it.len()).as_bytes(), it, b"\r\n"].concat();
                ("Transfer-Encoding: chunked\r\n".into(), pieces.flat_map(chunk).collect())
            }
        }
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        for piece in self.pieces(bytes) {
            self.stream.get_mut().write_all(piece)?;
            self.stream.get_mut().flush()?;
        }
        Ok(())
    }

    fn pieces<'a>(&mut self, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
        let next = || {
            let longest = [8, 200, 30_000][self.rng.usize(..3)];
            bytes.split_off(..self.rng.usize(1..longest).min(bytes.len()))
        };
        std::iter::from_fn(next).take_while(|piece| !piece.is_empty()).collect()
    }

    pub fn head(&mut self) -> io::Result<Message> {
        let (first_line, mut headers) = (self.line()?, Vec::new());
        while let Some(line) = Some(self.line()?).filter(|line| !line.is_empty()) {
            headers.push(line);
        }
        Ok(Message { first_line, headers, body: Vec::new(), trailers: Vec::new() })
    }

    /// Reads to the body's end, or until it has `enough`. What came before an error stays in it.
    pub fn body(&mut self, message: &mut Message, enough: usize) -> io::Result<()> {
        if let Some(length) = message.header("content-length") {
            return self.exactly(enough.min(length.parse().unwrap()), &mut message.body);
        }
        assert_eq!(message.header("transfer-encoding"), Some("chunked"));
        while message.body.len() < enough {
            let size = usize::from_str_radix(&self.line()?, 16).unwrap();
            self.exactly(size, &mut message.body)?;
            assert_eq!(self.line()?, "");
            if size == 0 {
                break;
            }
        }
        Ok(())
    }

    pub fn until_closed(&mut self) {
        let mut rest = Vec::new();
        let _ = not_a_hang(self.stream.read_to_end(&mut rest));
        assert_eq!(rest, b"");
    }

    pub fn leave(self, resets: bool) {
        SockRef::from(&self.tcp).set_linger(resets.then_some(Duration::ZERO)).ok();
    }

    fn exactly(&mut self, count: usize, into: &mut Vec<u8>) -> io::Result<()> {
        let read = not_a_hang((&mut self.stream).take(count as u64).read_to_end(into))?;
        if read == count { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        not_a_hang(self.stream.read_line(&mut line))?;
        line.strip_suffix("\r\n").map(String::from).ok_or(ErrorKind::UnexpectedEof.into())
    }
}

fn not_a_hang<T>(read: io::Result<T>) -> io::Result<T> {
    read.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::WouldBlock, "nothing came"))
}
