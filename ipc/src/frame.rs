//! Frames: a little-endian `u32` length, then that many bytes of bincode.
//! This is the only module that names bincode.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest body that either side sends or accepts.
pub const MAX_FRAME: usize = 16 << 20;

/// The length prefix.
pub type Header = [u8; 4];

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {0} bytes is over the limit of {MAX_FRAME}")]
    Oversized(usize),
    #[error("a frame is garbled: {0}")]
    Garbled(String),
    #[error("the channel closed")]
    Closed,
    #[error("the channel failed: {0}")]
    Io(io::Error),
}

impl From<io::Error> for FrameError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            UnexpectedEof | BrokenPipe | ConnectionReset => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

/// The limit also bounds what a length inside the body can make the decoder allocate.
fn config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<{ 2 * MAX_FRAME }>()
}

/// Returns the whole frame, header included, so that one write sends it.
pub fn encode<T: Serialize>(message: &T) -> Result<Vec<u8>, FrameError> {
    let mut frame = vec![0; size_of::<Header>()];
    let length = bincode::serde::encode_into_std_write(message, &mut frame, config())
        .map_err(|error| FrameError::Garbled(error.to_string()))?;
    if length > MAX_FRAME {
        return Err(FrameError::Oversized(length));
    }
    frame[..size_of::<Header>()].copy_from_slice(&(length as u32).to_le_bytes());
    Ok(frame)
}

/// The length of the body that follows `header`, checked before anything is allocated for it.
pub fn body_length(header: Header) -> Result<usize, FrameError> {
    match u32::from_le_bytes(header) as usize {
        length if length > MAX_FRAME => Err(FrameError::Oversized(length)),
        length => Ok(length),
    }
}

/// Decodes a body, which must hold one message and nothing more.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, FrameError> {
    match bincode::serde::decode_from_slice(body, config()) {
        Ok((message, used)) if used == body.len() => Ok(message),
        Ok(_) => Err(FrameError::Garbled("bytes follow the message".into())),
        Err(error) => Err(FrameError::Garbled(error.to_string())),
    }
}

pub fn write<T: Serialize>(to: &mut impl Write, message: &T) -> Result<(), FrameError> {
    Ok(to.write_all(&encode(message)?)?)
}

pub fn read<T: DeserializeOwned>(from: &mut impl Read) -> Result<T, FrameError> {
    let mut header = Header::default();
    from.read_exact(&mut header)?;
    let mut body = vec![0; body_length(header)?];
    from.read_exact(&mut body)?;
    decode(&body)
}
