//! The GPU memory that a worker holds from one job to the next.
//!
//! The driver scrubs freed memory in the background with a copy engine. After a test of all of it,
//! that halves host-to-device copies for a quarter of a second. So a finished job's memory is kept
//! and handed out again, and goes back only when a larger buffer needs the room.

use super::memory::{DeviceMemory, Region};
use crate::Result;
use crate::driver::Context;

pub const LARGE_PAGE_BYTES: u64 = 2 << 20;

struct Block {
    memory: DeviceMemory,
    used: u64,
}

struct Piece {
    block: usize,
    offset: u64,
    bytes: u64,
}

#[derive(Default)]
pub struct Arena {
    /// A block that was given back leaves a gap, so that the pieces' indices hold.
    blocks: Vec<Option<Block>>,
    pieces: Vec<Piece>,
}

impl Arena {
    /// Gives the new buffer's index.
    pub fn allocate(&mut self, context: &Context, bytes: u64) -> Result<usize> {
        let piece = match self.carve(bytes) {
            Some(piece) => piece,
            None => {
                for slot in &mut self.blocks {
                    slot.take_if(|block| block.used == 0);
                }
                let memory = DeviceMemory::new(context, bytes)?;
                self.blocks.push(Some(Block { memory, used: bytes }));
                Piece { block: self.blocks.len() - 1, offset: 0, bytes }
            }
        };
        self.pieces.push(piece);
        Ok(self.pieces.len() - 1)
    }

    fn carve(&mut self, bytes: u64) -> Option<Piece> {
        // As the driver would align it.
        let alignment = if bytes < LARGE_PAGE_BYTES { 512 } else { LARGE_PAGE_BYTES };
        self.blocks.iter_mut().enumerate().find_map(|(index, block)| {
            let block = block.as_mut()?;
            let offset = block.used.next_multiple_of(alignment);
            block.memory.region().part(offset, bytes).ok()?;
            block.used = offset + bytes;
            Some(Piece { block: index, offset, bytes })
        })
    }

    pub fn region(&self, index: usize) -> Option<Region<'_>> {
        let piece = self.pieces.get(index)?;
        self.blocks[piece.block].as_ref()?.memory.region().part(piece.offset, piece.bytes).ok()
    }

    /// Memory that the worker holds and no job uses, which therefore counts as free.
    pub fn idle_bytes(&self) -> u64 {
        let idle = self.blocks.iter().flatten().filter(|block| block.used == 0);
        idle.map(|block| block.memory.region().bytes()).sum()
    }

    pub fn release_all(&mut self) {
        self.pieces.clear();
        self.blocks.retain(Option::is_some);
        self.blocks.iter_mut().flatten().for_each(|block| block.used = 0);
    }
}
