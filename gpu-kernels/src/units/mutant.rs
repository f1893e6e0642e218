//! A fault planted in a kernel's PTX: in the result of one instruction, on one lane of one SM.

use std::fmt;

use super::catalogue::{Method, UnitTest};
use super::modules::MODULES;
use super::numbers::{Dice, ones};

/// Counts the results that a mutant has changed.
pub const MUTATIONS: &str = "mutations";
const MARK: &str = "// result ";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The bit is always 0, or always 1.
    Stuck(bool),
    /// The bit is inverted, at random, in one result of this many.
    Flips { one_in: u32 },
    /// The bit is inverted when these bits of an operand have this value.
    When { mask: u64, value: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mutant {
    /// Among the results that the kernel marks.
    pub site: usize,
    pub sm: u32,
    pub lane: u32,
    pub bit: u32,
    pub fault: Fault,
}

/// A mark that exam.cuh has left in a kernel.
pub(super) struct Site<'a> {
    /// Where its line ends.
    end: usize,
    result: &'a str,
    operand: &'a str,
    pub instruction: &'a str,
}

impl Site<'_> {
    fn width(&self) -> u32 {
        if self.result.starts_with("%rd") { 64 } else { 32 }
    }
}

fn sites_in(kernel: &str) -> impl Iterator<Item = Site<'_>> {
    kernel.match_indices(MARK).filter_map(|(start, _)| {
        let line = kernel[start..].lines().next()?;
        let (result, rest) = line[MARK.len()..].split_once(" of ")?;
        let (operand, instruction) = rest.split_once(" by ")?;
        Some(Site { end: start + line.len(), result, operand, instruction })
    })
}

pub(super) fn sites_of(test: &UnitTest) -> Vec<Site<'static>> {
    let source = MODULES.iter().find_map(|module| module.source_of(test));
    source.into_iter().flat_map(|(_, kernel)| sites_in(kernel)).collect()
}

fn some_bit(mask: u64, dice: &mut Dice) -> u32 {
    let place = dice.below(mask.count_ones()) as usize;
    (0..64).filter(|bit| mask >> bit & 1 == 1).nth(place).unwrap_or(0)
}

impl Mutant {
    /// Any of the test's instructions, any bit that it can change, and any lane. The three kinds of
    /// fault are equally likely. It comes with the instruction's name.
    pub fn draw(test: &UnitTest, sms: u32, key: u64) -> Option<(Self, &'static str)> {
        let (dice, sites) = (&mut Dice::new(key), sites_of(test));
        let site = dice.below(sites.len().try_into().ok()?) as usize;
        let (name, every_bit) = (sites.get(site)?.instruction, ones(sites[site].width()));
        let bits = match test.method {
            Method::Lanewise(all) => all.iter().find(|it| it.name == name)?.bits,
            Method::Tiles(_) | Method::March(_) => every_bit,
        };
        let fault = match dice.below(3) {
            0 => Fault::Stuck(dice.below(2) == 1),
            1 => Fault::Flips { one_in: 256 << dice.below(5) },
            _ => {
                let add_a_bit = |mask: u64, _| mask | 1 << some_bit(every_bit & !mask, dice);
                let mask = (0..4 + key % 5).fold(0, add_a_bit);
                Fault::When { mask, value: dice.word() & mask }
            }
        };
        let (sm, lane) = (dice.below(sms), dice.below(32));
        Some((Self { site, sm, lane, bit: some_bit(bits, dice), fault }, name))
    }

    /// A module with only that kernel. `None` if it has no such site.
    pub(crate) fn plant_in(self, (preamble, kernel): (&str, &str)) -> Option<String> {
        let site @ Site { end, result, operand, .. } = sites_in(kernel).nth(self.site)?;
        let (Self { sm, lane, .. }, width) = (self, site.width());
        let bit = 1u64 << (self.bit % width);
        let (operation, word) = match self.fault {
            Fault::Stuck(true) => ("or", bit),
            Fault::Stuck(false) => ("and", !bit & ones(width)),
            Fault::Flips { .. } | Fault::When { .. } => ("xor", bit),
        };
        let condition = match self.fault {
            Fault::Stuck(_) => String::new(),
            Fault::Flips { one_in } => format!(
                "mov.u32 x, %clock; mul.lo.u32 x, x, 0x9e3779b1; setp.le.and.u32 hit, x, {:#x}, hit;",
                u32::MAX / one_in.max(1)
            ),
            Fault::When { mask, value } => format!(
                "and.b{width} y, {operand}, {mask:#x}; setp.eq.and.b{width} hit, y, {value:#x}, hit;"
            ),
        };
        let (before, after) = kernel.split_at(end);
        Some(format!(
            "{preamble}.visible .global .align 8 .u64 {MUTATIONS};\n{before}
            {{ .reg .pred hit; .reg .b32 x; .reg .b{width} y;
            mov.u32 x, %smid; setp.eq.u32 hit, x, {sm};
            mov.u32 x, %laneid; setp.eq.and.u32 hit, x, {lane}, hit;
            {condition}
            {operation}.b{width} y, {result}, {word:#x}; setp.ne.and.b{width} hit, y, {result}, hit;
            @hit red.global.add.u64 [{MUTATIONS}], 1;
            @hit mov.b{width} {result}, y; }}{after}"
        ))
    }
}

impl fmt::Display for Mutant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bit {} ", self.bit)?;
        match self.fault {
            Fault::Stuck(value) => write!(f, "stuck at {}", u8::from(value)),
            Fault::Flips { one_in } => write!(f, "flips in one result of {one_in}"),
            Fault::When { mask, value } => write!(f, "flips if operand & {mask:#x} is {value:#x}"),
        }
    }
}
