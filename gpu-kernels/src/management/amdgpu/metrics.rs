//! `gpu_metrics`, a binary table from the GPU's firmware. Linux's kgd_pp_interface.h has its layouts.

/// What a version of the table lacks, or the firmware does not fill in, is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Metrics {
    pub lanes: Option<u64>,
    /// In tenths of a gigatransfer a second.
    pub link_speed: Option<u64>,
    pub pcie_recoveries: Option<u64>,
    pub xgmi_links_up: Option<u64>,
    /// The throttlers that are at work now, in the same bits on every GPU that gives them.
    pub throttlers: Option<u64>,
    pub residency: Option<Residency>,
}

/// How many of the firmware's ticks there have been, and in how many each cause lowered the clocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Residency {
    pub ticks: u64,
    pub by_board: u64,
    pub by_power: u64,
    /// Of the socket, the regulators and the HBM together.
    pub by_heat: u64,
}

/// Offsets in bytes.
struct Layout {
    lanes: usize,
    recoveries: Option<usize>,
    residency: Option<usize>,
    xgmi_states: Option<usize>,
    throttlers: Option<usize>,
}

impl Layout {
    fn of(format: u8, content: u8) -> Option<Self> {
        let (lanes, recoveries, residency, xgmi_states, throttlers) = match (format, content) {
            (1, 3) => (74, None, None, None, Some(112)),
            // These two have a word for the throttlers, which the driver leaves at zero.
            (1, 4) => (48, Some(80), None, None, None),
            (1, 5) => (112, Some(144), None, None, None),
            (1, 6) => (60, Some(96), Some(32), None, None),
            (1, 7 | 8) => (68, Some(104), Some(40), Some(264), None),
            _ => return None,
        };
        Some(Self { lanes, recoveries, residency, xgmi_states, throttlers })
    }
}

impl Metrics {
    /// `None` for a version that is not known here, and for a table that is cut short.
    pub fn parse(table: &[u8]) -> Option<Self> {
        let &[low, high, format, content] = table.first_chunk()?;
        let layout = Layout::of(format, content)?;
        let table = table.get(..u16::from_le_bytes([low, high]).into())?;
        // The driver starts with every bit set.
        let number = |at: usize, bytes: usize| {
            let field =
                table.get(at..at + bytes).filter(|it| it.iter().any(|&byte| byte != 0xff))?;
            Some(field.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
        };
        let residency = |at: usize| {
            let [ticks, by_board, by_power, heat @ ..] =
                [0, 1, 2, 3, 4, 5].map(|it| number(at + it * 4, 4));
            let by_heat = heat.into_iter().flatten().reduce(|sum, one| sum + one);
            Some(Residency {
                ticks: ticks?,
                by_board: by_board?,
                by_power: by_power?,
                by_heat: by_heat?,
            })
        };
        let links_up = |at: usize| {
            let states = (0..8).filter_map(|link| number(at + link * 2, 2));
            states.map(|state| u64::from(state == 1)).reduce(|sum, one| sum + one)
        };
        Some(Self {
            lanes: number(layout.lanes, 2),
            link_speed: number(layout.lanes + 2, 2),
            pcie_recoveries: layout.recoveries.and_then(|at| number(at, 8)),
            xgmi_links_up: layout.xgmi_states.and_then(links_up),
            throttlers: layout.throttlers.and_then(|at| number(at, 8)),
            residency: layout.residency.and_then(residency),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pair of bytes holds its own offset.
    fn table(format: u8, content: u8) -> Vec<u8> {
        let mut table: Vec<u8> = (0..200u16).flat_map(|it| (it * 2).to_le_bytes()).collect();
        table[..4].copy_from_slice(&[144, 1, format, content]);
        table
    }

    #[test]
    fn each_version_is_read_at_its_own_places() {
        let lanes =
            [3, 4, 5, 6, 7, 8].map(|it| Metrics::parse(&table(1, it)).unwrap().lanes.unwrap());
        assert_eq!(lanes, [74, 48, 112, 60, 68, 68]);
        let [fifth, sixth] = [5, 6].map(|it| Metrics::parse(&table(1, it)).unwrap());
        assert_eq!((fifth.throttlers, fifth.residency), (None, None));
        assert_eq!(sixth.residency.unwrap().by_power, 42 << 16 | 40);
    }

    #[test]
    fn an_unknown_version_a_short_table_and_an_unfilled_field_are_unknown() {
        for (format, content) in [(1, 2), (1, 9), (2, 4), (3, 0)] {
            assert_eq!(Metrics::parse(&table(format, content)), None);
        }
        for length in 0..400 {
            assert_eq!(Metrics::parse(&table(1, 7)[..length]), None);
        }
        let mut unfilled = table(1, 7);
        unfilled[4..].fill(0xff);
        assert_eq!(Metrics::parse(&unfilled), Some(Metrics::default()));
    }
}
