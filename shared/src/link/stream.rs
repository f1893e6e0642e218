//! Frames over a QUIC stream.

use quinn::{ReadExactError, RecvStream, SendStream, WriteError};

use crate::wire::frame::{self, FrameError, HEADER_BYTES, MAX_FRAME_BYTES, Message};

#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("the stream ended early")]
    Read(#[from] ReadExactError),
    #[error("the stream was stopped")]
    Write(#[from] WriteError),
}

/// Dropping a `send` or a `receive` part way leaves the stream in the middle of a frame: drop it too.
pub struct Stream {
    pub outgoing: Outgoing,
    pub incoming: Incoming,
}

pub struct Outgoing {
    pub quic: SendStream,
    buffer: Box<[u8; MAX_FRAME_BYTES]>,
}

pub struct Incoming {
    quic: RecvStream,
    /// As long as the longest body so far.
    body: Vec<u8>,
}

impl From<(SendStream, RecvStream)> for Stream {
    fn from((outgoing, incoming): (SendStream, RecvStream)) -> Self {
        Self {
            outgoing: Outgoing { quic: outgoing, buffer: Box::new([0; MAX_FRAME_BYTES]) },
            incoming: Incoming { quic: incoming, body: Vec::new() },
        }
    }
}

impl Stream {
    pub async fn send<M: Message>(&mut self, message: &M) -> Result<(), StreamError> {
        self.outgoing.send(message).await
    }

    pub async fn receive<M: Message>(&mut self) -> Result<M, StreamError> {
        self.incoming.receive().await
    }
}

impl Outgoing {
    pub async fn send<M: Message>(&mut self, message: &M) -> Result<(), StreamError> {
        Ok(self.quic.write_all(frame::encode(message, &mut self.buffer)?).await?)
    }
}

impl Incoming {
    pub async fn receive<M: Message>(&mut self) -> Result<M, StreamError> {
        let mut header = [0; HEADER_BYTES];
        self.quic.read_exact(&mut header).await?;
        self.body.resize(frame::body_length::<M>(header)?, 0);
        self.quic.read_exact(&mut self.body).await?;
        Ok(frame::decode(&self.body)?)
    }
}
