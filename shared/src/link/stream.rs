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
    pub outgoing: SendStream,
    incoming: RecvStream,
    buffer: Box<[u8; MAX_FRAME_BYTES]>,
}

impl From<(SendStream, RecvStream)> for Stream {
    fn from((outgoing, incoming): (SendStream, RecvStream)) -> Self {
        Self { outgoing, incoming, buffer: Box::new([0; MAX_FRAME_BYTES]) }
    }
}

impl Stream {
    pub async fn send<M: Message>(&mut self, message: &M) -> Result<(), StreamError> {
        Ok(self.outgoing.write_all(frame::encode(message, &mut self.buffer)?).await?)
    }

    pub async fn receive<M: Message>(&mut self) -> Result<M, StreamError> {
        let mut header = [0; HEADER_BYTES];
        self.incoming.read_exact(&mut header).await?;
        let body = &mut self.buffer[..frame::body_length::<M>(header)?];
        self.incoming.read_exact(body).await?;
        Ok(frame::decode(body)?)
    }
}
