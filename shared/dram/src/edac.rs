//! The DIMMs that the kernel's EDAC drivers know, and the errors counted against them.
//!
//! EDAC's files map no address to a DIMM. They only count errors, so a DIMM is named when it is
//! the only one whose counters rose.

use std::path::Path;

use rackqual_shared::linux::sysfs::Sysfs;

use crate::files::{self, number, numbered};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dimm {
    /// Its place among the machine's populated DIMMs, by memory controller and then by slot.
    /// Where the driver lists ranks, those that share a label are one DIMM.
    pub index: u32,
    pub label: Option<String>,
    pub bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EccErrors {
    pub dimm: Dimm,
    pub corrected: u64,
    pub uncorrected: u64,
}

/// The populated DIMMs. There are none without an EDAC driver, as in most virtual machines.
pub fn dimms(root: &Path) -> Vec<Dimm> {
    Counters::read(root).dimms.into_iter().map(|errors| errors.dimm).collect()
}

#[derive(Debug, Default)]
pub struct Counters {
    pub dimms: Vec<EccErrors>,
    /// Errors for which the controller could name no DIMM.
    pub unplaced_corrected: u64,
    pub unplaced_uncorrected: u64,
}

impl Counters {
    pub fn read(root: &Path) -> Self {
        let mut all = Self::default();
        for (_, controller) in numbered(&root.join("sys/devices/system/edac/mc"), "mc", "") {
            add(&mut all.unplaced_corrected, controller.join("ce_noinfo_count"));
            add(&mut all.unplaced_uncorrected, controller.join("ue_noinfo_count"));
            let (sticks, ranks) =
                (numbered(&controller, "dimm", ""), numbered(&controller, "rank", ""));
            let rows = numbered(&controller, "csrow", "");
            // Old kernels list DIMMs too, but keep their counters only by chip-select row.
            let counted =
                sticks.iter().chain(&ranks).any(|(_, slot)| slot.join("dimm_ce_count").exists());
            let first = all.dimms.len();
            if counted || rows.is_empty() {
                sticks.iter().for_each(|(_, slot)| all.read_slot(slot, all.dimms.len()));
                ranks.iter().for_each(|(_, slot)| all.read_slot(slot, first));
            } else {
                rows.iter().for_each(|(_, row)| all.read_row(row, first));
            }
        }
        all.leave_gaps(root);
        all
    }

    /// A missing DIMM keeps its number, so those after it keep theirs.
    fn leave_gaps(&mut self, root: &Path) {
        let slots =
            if self.dimms.is_empty() { Vec::new() } else { Sysfs(root.join("sys")).dimm_slots() };
        let numbers = || slots.iter().filter(|slot| slot.bytes > 0).filter_map(|slot| slot.number);
        if numbers().count() == self.dimms.len() {
            self.dimms.iter_mut().zip(numbers()).for_each(|(it, number)| it.dimm.index = number);
        }
    }

    fn read_slot(&mut self, slot: &Path, merge_from: usize) {
        let bytes = mebibytes(&slot.join("size"));
        if bytes != Some(0) {
            let errors = self.dimm(&slot.join("dimm_label"), bytes, merge_from);
            add(&mut errors.corrected, slot.join("dimm_ce_count"));
            add(&mut errors.uncorrected, slot.join("dimm_ue_count"));
        }
    }

    /// A row spans channels, and counts its uncorrected errors without saying on which.
    fn read_row(&mut self, row: &Path, merge_from: usize) {
        let (bytes, channels) = (mebibytes(&row.join("size_mb")), numbered(row, "ch", "_ce_count"));
        if bytes == Some(0) {
            return;
        }
        let alone = channels.len() == 1;
        for (channel, corrected) in channels {
            let label = row.join(format!("ch{channel}_dimm_label"));
            let errors = self.dimm(&label, bytes.filter(|_| alone), merge_from);
            add(&mut errors.corrected, corrected);
            if alone {
                add(&mut errors.uncorrected, row.join("ue_count"));
            }
        }
        if !alone {
            add(&mut self.unplaced_uncorrected, row.join("ue_count"));
        }
    }

    /// Adds a DIMM, or adds a rank to one from `merge_from` on that has the same label.
    fn dimm(&mut self, label: &Path, bytes: Option<u64>, merge_from: usize) -> &mut EccErrors {
        let label = files::text(label).filter(|label| !label.is_empty());
        let same = |&at: &usize| label.is_some() && self.dimms[at].dimm.label == label;
        let at = (merge_from..self.dimms.len()).find(same).unwrap_or(self.dimms.len());
        if let Some(EccErrors { dimm, .. }) = self.dimms.get_mut(at) {
            dimm.bytes = dimm.bytes.zip(bytes).map(|(sum, rank)| sum.saturating_add(rank));
        } else {
            let dimm = Dimm { index: u32::try_from(at).unwrap_or(u32::MAX), label, bytes };
            self.dimms.push(EccErrors { dimm, corrected: 0, uncorrected: 0 });
        }
        &mut self.dimms[at]
    }

    /// The rise since `earlier`, without the DIMMs that had none.
    pub fn since(self, earlier: &Self) -> Self {
        let rise = |(now, before): (EccErrors, &EccErrors)| {
            let corrected = now.corrected.saturating_sub(before.corrected);
            let uncorrected = now.uncorrected.saturating_sub(before.uncorrected);
            let rose = now.dimm == before.dimm && (corrected > 0 || uncorrected > 0);
            rose.then_some(EccErrors { dimm: now.dimm, corrected, uncorrected })
        };
        Self {
            dimms: self.dimms.into_iter().zip(&earlier.dimms).filter_map(rise).collect(),
            unplaced_corrected: self.unplaced_corrected.saturating_sub(earlier.unplaced_corrected),
            unplaced_uncorrected: (self.unplaced_uncorrected)
                .saturating_sub(earlier.unplaced_uncorrected),
        }
    }

    /// The DIMM that has all of a rise's uncorrected errors, or else all of its corrected ones.
    pub fn sole_suspect(&self) -> Option<&Dimm> {
        let uncorrected: Vec<_> = self.dimms.iter().filter(|dimm| dimm.uncorrected > 0).collect();
        match (&uncorrected[..], &self.dimms[..]) {
            _ if self.unplaced_uncorrected > 0 => None,
            ([only], _) => Some(&only.dimm),
            ([], [only]) if self.unplaced_corrected == 0 => Some(&only.dimm),
            _ => None,
        }
    }
}

fn add(sum: &mut u64, counter: impl AsRef<Path>) {
    *sum = sum.saturating_add(number(counter).unwrap_or(0));
}

fn mebibytes(path: &Path) -> Option<u64> {
    number(path)?.checked_mul(1 << 20)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim;

    fn write(root: &Path, files: &[(&str, &str)]) {
        for (path, text) in files {
            sim::write(&root.join("sys/devices/system/edac/mc").join(path), text).unwrap();
        }
    }

    /// The index of the DIMM that is named after the counters have changed so.
    fn suspect(before: &[(&str, &str)], changes: &[(&str, &str)]) -> Option<u32> {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), before);
        let earlier = Counters::read(root.path());
        write(root.path(), changes);
        Counters::read(root.path()).since(&earlier).sole_suspect().map(|dimm| dimm.index)
    }

    #[test]
    fn a_dimm_is_named_only_when_no_other_could_be_meant() {
        let (first, second, third) =
            ("mc2/dimm2/dimm_ce_count", "mc2/dimm10/dimm_ce_count", "mc10/dimm0/dimm_ce_count");
        let before = [("mc2/dimm0/size", "0"), (first, "40"), (second, "0"), (third, "0")];
        let uncorrected = ("mc10/dimm0/dimm_ue_count", "1");
        assert_eq!(suspect(&before, &[]), None);
        assert_eq!(suspect(&before, &[(second, "3")]), Some(1));
        assert_eq!(suspect(&before, &[(first, "0")]), None);
        assert_eq!(suspect(&before, &[(first, "41"), (second, "3")]), None);
        assert_eq!(suspect(&before, &[(first, "41"), uncorrected]), Some(2));
        assert_eq!(suspect(&before, &[(first, "41"), ("mc2/ce_noinfo_count", "1")]), None);
        assert_eq!(suspect(&before, &[uncorrected, ("mc2/ue_noinfo_count", "1")]), None);
    }

    #[test]
    fn a_legacy_row_places_uncorrected_errors_only_if_it_has_one_channel() {
        let before = [
            ("mc0/dimm0/size", "8192"),
            ("mc0/csrow0/ch0_ce_count", "0"),
            ("mc0/csrow0/ch1_ce_count", "0"),
            ("mc0/csrow2/ch1_ce_count", "0"),
        ];
        assert_eq!(suspect(&before, &[("mc0/csrow0/ch1_ce_count", "2")]), Some(1));
        assert_eq!(suspect(&before, &[("mc0/csrow0/ue_count", "1")]), None);
        assert_eq!(suspect(&before, &[("mc0/csrow2/ue_count", "1")]), Some(2));
    }

    #[test]
    fn ranks_with_one_label_are_one_dimm() {
        let root = tempfile::tempdir().unwrap();
        for (rank, label) in
            [("mc0/rank0", "A1"), ("mc0/rank1", ""), ("mc0/rank2", "A1"), ("mc1/rank0", "A1")]
        {
            write(
                root.path(),
                &[(&format!("{rank}/dimm_label"), label), (&format!("{rank}/size"), "1")],
            );
        }
        let dimm = |index, label: Option<&str>, mebibytes: u64| Dimm {
            index,
            label: label.map(Into::into),
            bytes: Some(mebibytes << 20),
        };
        assert_eq!(
            dimms(root.path()),
            [dimm(0, Some("A1"), 2), dimm(1, None, 1), dimm(2, Some("A1"), 1)]
        );
    }
}
