//! Remembers what instruction words mean.

use muon::Instruction;
use muon::chip::INSTRUCTION_BYTES;

use super::scalar::Quick;

const ENTRIES: usize = 16384;

#[derive(Clone, Copy)]
pub struct Decoded {
    word: u64,
    /// `None` if the word is illegal.
    pub instruction: Option<Instruction>,
    pub quick: Quick,
}

impl Decoded {
    #[cold]
    fn new(word: u64) -> Self {
        let instruction = Instruction::decode(word);
        Self { word, instruction, quick: Quick::of(instruction) }
    }
}

/// By address. Every fetch compares the word, so code may change.
pub struct Decoder(Box<[Decoded; ENTRIES]>);

impl Decoder {
    pub fn new() -> Self {
        let entries = vec![Decoded::new(0); ENTRIES].try_into();
        Self(entries.unwrap_or_else(|_| unreachable!("the vector has that length")))
    }

    #[inline]
    pub fn decode(&mut self, pc: u32, word: u64) -> &Decoded {
        let entry = &mut self.0[(pc / INSTRUCTION_BYTES) as usize % ENTRIES];
        if entry.word != word {
            *entry = Decoded::new(word);
        }
        entry
    }
}
