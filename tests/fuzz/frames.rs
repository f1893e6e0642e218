//! Any bytes are an error, or a message whose own bytes decode and encode to themselves.

#![no_main]

use rackqual_shared::wire::agent::{Hello, Request, Response};
use rackqual_shared::wire::frame::{self, HEADER_BYTES, MAX_FRAME_BYTES, Message};
use rackqual_shared::wire::{Command, Reply};

fn check<M: Message>(header: [u8; HEADER_BYTES], body: &[u8]) {
    let Ok(message) = frame::body_length::<M>(header).and_then(|_| frame::decode::<M>(body)) else {
        return;
    };
    let [first, second] = &mut [[0; MAX_FRAME_BYTES]; 2];
    let sent = frame::encode(&message, first).expect("every message fits a frame");
    let received: M = frame::decode(&sent[HEADER_BYTES..]).expect("our own bytes decode");
    assert_eq!(frame::encode(&received, second), Ok(sent));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((&header, body)) = bytes.split_first_chunk() {
        for check in
            [check::<Hello>, check::<Request>, check::<Response>, check::<Command>, check::<Reply>]
        {
            check(header, body);
        }
    }
});
