//! The checksum instruction, and a loop of a known number of cycles.

/// Castagnoli's polynomial, with its bits reversed.
const POLYNOMIAL: u64 = 0x82f6_3b78;
const ADDS_IN_A_LOOP: u64 = 64;

/// The reference, which uses none of the circuits that `crc32c` does.
pub fn crc32c_by_bits(start: u32, words: &[u64]) -> u64 {
    let bit = |sum: u64, _| sum >> 1 ^ (POLYNOMIAL & (sum & 1).wrapping_neg());
    words.iter().fold(start.into(), |sum, word| (0..64).fold(sum ^ word, bit))
}

pub fn crc32c(start: u32, words: &[u64]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("sse4.2") {
        #[target_feature(enable = "sse4.2")]
        fn by_instruction(start: u32, words: &[u64]) -> u64 {
            let mut sum = start.into();
            for &word in words {
                sum = std::arch::x86_64::_mm_crc32_u64(sum, word);
            }
            sum
        }
        // SAFETY: The CPU has the instruction.
        return unsafe { by_instruction(start, words) };
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("crc") {
        #[target_feature(enable = "crc")]
        fn by_instruction(mut sum: u32, words: &[u64]) -> u64 {
            for &word in words {
                sum = std::arch::aarch64::__crc32cd(sum, word);
            }
            sum.into()
        }
        // SAFETY: The CPU has the instruction.
        return unsafe { by_instruction(start, words) };
    }
    crc32c_by_bits(start, words)
}

/// Runs additions that each wait for the last, and gives their count. Every core takes one cycle for
/// each. They add a register, since some cores fold additions of constants together.
pub fn count_cycles(loops: u64) -> u64 {
    let (mut sum, one) = (0u64, std::hint::black_box(1u64));
    macro_rules! chain {
        ($add:literal) => {
            // SAFETY: It touches only its two registers and the flags.
            unsafe {
                std::arch::asm!(
                    ".rept {count}", $add, ".endr",
                    count = const ADDS_IN_A_LOOP,
                    sum = inout(reg) sum,
                    one = in(reg) one,
                    options(nomem, nostack),
                )
            }
        };
    }
    for _ in 0..loops {
        #[cfg(target_arch = "x86_64")]
        chain!("add {sum}, {one}");
        #[cfg(not(target_arch = "x86_64"))]
        chain!("add {sum}, {sum}, {one}");
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_checksums_give_the_value_of_rfc_3720() {
        for checksum in [crc32c, crc32c_by_bits] {
            assert_eq!(checksum(u32::MAX, &[0; 4]) ^ 0xffff_ffff, 0x8a91_36aa);
            assert_eq!(checksum(u32::MAX, &[u64::MAX; 4]) ^ 0xffff_ffff, 0x62a8_ab43);
        }
    }

    #[test]
    fn every_addition_is_counted() {
        assert_eq!(count_cycles(5), 5 * ADDS_IN_A_LOOP);
    }
}
