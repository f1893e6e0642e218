//! The counts of errors and the bad pages, in a card's folder `ras`.

use std::path::Path;

use rackqual_shared::linux::sysfs::{children, name, read};

const MEMORY: &str = "umc";
const XGMI: &str = "xgmi_wafl";

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// With the deferred ones, which is how an MI300 counts a word that is lost and not yet read.
    pub uncorrected: u64,
    pub corrected: u64,
}

/// `xgmi_error` is left alone, since reading it clears it and writes to the kernel's log.
#[derive(Default)]
pub struct Ras {
    /// Of every block, but for corrected errors on xGMI. `None` unless the memory's own count was read.
    pub errors: Option<Counts>,
    pub xgmi_errors: Option<u64>,
    pub is_ecc_on: Option<bool>,
}

/// `None` while the GPU is being reset, when the file holds a sentence.
fn counts(text: &str) -> Option<Counts> {
    let count =
        |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok());
    let (uncorrected, deferred): (u64, u64) = (count("ue:")?, count("de:").unwrap_or(0));
    Some(Counts { uncorrected: uncorrected.saturating_add(deferred), corrected: count("ce:")? })
}

impl Ras {
    pub fn read(card: &Path) -> Self {
        let (mut ras, mut all, mut has_memory) = (Self::default(), Counts::default(), false);
        let mut blocks = Vec::new();
        for file in children(&card.join("ras")) {
            let name = name(&file);
            let block = name.strip_prefix("aca_").or(name.strip_suffix("_err_count"));
            let Some(block) = block.map(str::to_owned).filter(|it| !blocks.contains(it)) else {
                continue;
            };
            let Some(own) = read(&file).as_deref().and_then(counts) else { continue };
            if block == XGMI {
                ras.xgmi_errors = Some(own.corrected.saturating_add(own.uncorrected));
            } else {
                all.corrected = all.corrected.saturating_add(own.corrected);
            }
            all.uncorrected = all.uncorrected.saturating_add(own.uncorrected);
            has_memory |= block == MEMORY;
            blocks.push(block);
        }
        let features = read(&card.join("ras/features"));
        let mask = features
            .and_then(|it| u64::from_str_radix(it.lines().next()?.rsplit("0x").next()?, 16).ok());
        ras.is_ecc_on = has_memory.then_some(true).or(mask.map(|mask| mask & 1 == 1));
        Self { errors: has_memory.then_some(all), ..ras }
    }
}

/// How many have this mark: R if it is out of use, P if it is about to be, and F if it cannot be.
pub fn bad_pages(card: &Path, mark: char) -> Option<u64> {
    let pages = read(&card.join("ras/gpu_vram_bad_pages"))?;
    Some(pages.lines().filter(|page| page.ends_with(mark)).count() as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_deferred_error_is_uncorrected_and_a_reset_gives_no_count() {
        let counts = super::counts("ue: 1\nce: 7\nde: 2").unwrap();
        assert_eq!((counts.uncorrected, counts.corrected), (3, 7));
        assert!(super::counts("Query currently inaccessible").is_none());
    }
}
