//! Frames over a blocking byte stream.

use std::io::{self, Read, Write};

use crate::wire::frame::{
    self, FrameError, HEADER_BYTES, MAX_BODY_BYTES, MAX_FRAME_BYTES, Message,
};

pub fn send<M: Message>(mut stream: impl Write, message: &M) -> io::Result<()> {
    let mut buffer = [0; MAX_FRAME_BYTES];
    stream.write_all(frame::encode(message, &mut buffer).map_err(invalid)?)
}

/// The end of the stream is an `UnexpectedEof` error.
pub fn receive<M: Message>(mut stream: impl Read) -> io::Result<M> {
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header)?;
    let mut buffer = [0; MAX_BODY_BYTES];
    let body = &mut buffer[..frame::body_length::<M>(header).map_err(invalid)?];
    stream.read_exact(body)?;
    frame::decode(body).map_err(invalid)
}

fn invalid(error: FrameError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
