//! Floating-point formats, and operands that use every bit of them.

use std::ops::RangeInclusive;

use crate::pattern::scramble;

#[derive(Clone, Copy, PartialEq)]
pub struct Format {
    exponent_bits: u32,
    pub mantissa_bits: u32,
    /// The bits of its largest finite number.
    largest: u64,
}

const fn ieee(exponent_bits: u32, mantissa_bits: u32) -> Format {
    let infinity = ((1 << exponent_bits) - 1) << mantissa_bits;
    Format { exponent_bits, mantissa_bits, largest: infinity - 1 }
}

pub const FP64: Format = ieee(11, 52);
pub const UPPER_HALF_OF_FP64: Format = ieee(11, 20);
pub const FP32: Format = ieee(8, 23);
pub const TF32: Format = ieee(8, 10);
pub const BF16: Format = ieee(8, 7);
pub const FP16: Format = ieee(5, 10);
pub const E5M2: Format = ieee(5, 2);
/// It has no infinity, and one NaN of each sign.
pub const E4M3: Format = Format { largest: 0x7e, ..ieee(4, 3) };

pub fn ones(count: u32) -> u64 {
    u64::MAX.checked_shr(64 - count).unwrap_or(0)
}

#[expect(clippy::cast_possible_truncation, reason = "that is its purpose")]
pub fn low(word: u64) -> u32 {
    word as u32
}

impl Format {
    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.mantissa_bits
    }

    pub fn bias(self) -> i64 {
        ones(self.exponent_bits - 1).cast_signed()
    }

    /// The highest value of the exponent's field in a finite number.
    pub fn top(self) -> i64 {
        (self.largest >> self.mantissa_bits).cast_signed()
    }

    pub fn least_normal(self) -> f64 {
        self.decode(1 << self.mantissa_bits)
    }

    /// What is not finite becomes NaN.
    pub fn decode(self, bits: u64) -> f64 {
        let magnitude = bits & ones(self.bits() - 1);
        let field = (magnitude >> self.mantissa_bits).cast_signed();
        let significand =
            magnitude & ones(self.mantissa_bits) | u64::from(field > 0) << self.mantissa_bits;
        let scale = f64::from_bits((field.max(1) - self.bias() + 1023).cast_unsigned() << 52);
        let value = significand as f64 / (1u64 << self.mantissa_bits) as f64 * scale;
        match (magnitude > self.largest, bits >> (self.bits() - 1) & 1) {
            (true, _) => f64::NAN,
            (false, 0) => value,
            (false, _) => -value,
        }
    }

    /// Rounds towards zero.
    pub fn encode(self, value: f64) -> u64 {
        let bits = value.abs().to_bits();
        let own_field = (bits >> 52).cast_signed();
        let field = own_field.max(1) - 1023 + self.bias();
        let significand = bits & ones(52) | u64::from(own_field > 0) << 52;
        let lost = 52 - self.mantissa_bits + u32::try_from(1 - field).unwrap_or(0);
        let magnitude = ((field.max(1) - 1).cast_unsigned() << self.mantissa_bits)
            + significand.checked_shr(lost).unwrap_or(0);
        u64::from(value.is_sign_negative()) << (self.bits() - 1) | magnitude.min(self.largest)
    }
}

/// The same key gives the same numbers in every release, so that a finding can be repeated.
pub struct Dice {
    state: u64,
    /// The same for all 32 cases that a warp holds at once.
    pub of_the_warp: u64,
}

impl Dice {
    pub fn new(key: u64) -> Self {
        Self { state: scramble(key), of_the_warp: 0 }
    }

    pub fn word(&mut self) -> u64 {
        self.state = self.state.wrapping_add(1);
        scramble(self.state)
    }

    pub fn below(&mut self, count: u32) -> u32 {
        low(((self.word() >> 32) * u64::from(count)) >> 32)
    }

    pub fn within(&mut self, range: RangeInclusive<i64>) -> i64 {
        let count = (range.end() - range.start() + 1).cast_unsigned();
        range.start() + (self.word() % count).cast_signed()
    }

    /// One in four is a single run of ones, which gives long carries and exact ties.
    pub fn integer(&mut self, bits: u32) -> u64 {
        if self.below(4) > 0 {
            return self.word() & ones(bits);
        }
        let run = ones(self.below(bits + 1)) << (self.below(2) * self.below(bits));
        (if self.below(2) == 0 { run } else { !run }) & ones(bits)
    }

    /// Of any length up to `bits`, and either sign.
    pub fn short_integer(&mut self, bits: u32) -> u64 {
        (self.integer(64).cast_signed() >> (64 - bits + self.below(bits))).cast_unsigned()
            & ones(bits)
    }

    /// Finite and not zero. A `field` of 0 or less gives a subnormal number.
    pub fn float(&mut self, format: Format, field: i64) -> u64 {
        let exponent = field.clamp(0, format.top()).cast_unsigned() << format.mantissa_bits;
        let magnitude = (exponent | self.integer(format.mantissa_bits)).clamp(1, format.largest);
        (self.word() & 1) << (format.bits() - 1) | magnitude
    }

    pub fn float_in(&mut self, format: Format, fields: RangeInclusive<i64>) -> u64 {
        let field = self.within(fields);
        self.float(format, field)
    }

    /// Three in four have an exponent in `fields`, and the rest any.
    pub fn mostly_in(&mut self, format: Format, fields: RangeInclusive<i64>) -> u64 {
        let fields = if self.below(4) > 0 { fields } else { 0..=format.top() };
        self.float_in(format, fields)
    }

    /// One in eight is at the bottom of the range, among the subnormal numbers.
    fn any_field(&mut self, format: Format) -> i64 {
        if self.below(8) == 0 { self.within(-1..=2) } else { self.within(0..=format.top()) }
    }

    /// A number whose digits overlap those of one with this exponent, by any amount.
    fn overlapping(&mut self, format: Format, field: i64) -> u64 {
        let reach = if self.below(2) == 0 { 1 } else { i64::from(format.mantissa_bits) + 2 };
        self.float_in(format, field - reach..=field + reach)
    }

    /// One pair in eight nearly cancels.
    pub fn addends(&mut self, format: Format) -> [u64; 3] {
        let field = self.any_field(format);
        let (a, shared_digits) = (self.float(format, field), self.below(format.mantissa_bits));
        let near = a ^ 1 << (format.bits() - 1) ^ self.word() & ones(shared_digits);
        let cancels = self.below(8) == 0 && format.decode(near) != 0.0;
        [a, if cancels { near } else { self.overlapping(format, field) }, 0]
    }

    /// Two factors whose product may lie anywhere in the range, and an addend that matters to it.
    pub fn factors(&mut self, format: Format) -> [u64; 3] {
        let (first, product) = (self.any_field(format), self.any_field(format));
        let second = (product - first + format.bias()).clamp(0, format.top());
        let (a, b) = (self.float(format, first), self.float(format, second));
        let c = match self.below(8) {
            0 => format.encode(-format.decode(a) * format.decode(b)),
            _ => self.overlapping(format, first + second - format.bias()),
        };
        [a, b, c]
    }

    /// Two draws of 16 bits, side by side.
    pub fn packed(&mut self, draw: impl Fn(&mut Self) -> [u64; 3]) -> [u64; 3] {
        let [lower, upper] = [draw(self), draw(self)];
        std::array::from_fn(|index| lower[index] | upper[index] << 16)
    }

    pub fn three(&mut self, draw: impl Fn(&mut Self) -> u64) -> [u64; 3] {
        [draw(self), draw(self), draw(self)]
    }
}
