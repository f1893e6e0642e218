//! What a healthy GPU of each known model has and does. docs/checks.md gives the sources.

use rackqual_shared::wire::GpuInfo;

/// Figures that were measured on healthy cards with rackqual's own kernels.
pub struct Healthy {
    /// The power limit that they were measured at.
    pub watts: u16,
    sms: u32,
    /// By metric.
    rates: &'static [(&'static str, f64)],
    /// By metric, as a share of its peak.
    shares_of_peak: &'static [(&'static str, f64)],
}

/// `stress_bf16_rate` by each instruction. A journal says which one it was measured with.
pub const MMA_BF16_RATE: &str = "mma_bf16_rate";
pub const WGMMA_BF16_RATE: &str = "wgmma_bf16_rate";

const H100_SXM: Healthy = Healthy {
    watts: 700,
    sms: 132,
    rates: &[
        (MMA_BF16_RATE, 623e12),
        (WGMMA_BF16_RATE, 900e12),
        ("stress_fp8_rate", 1700e12),
        ("stress_mixed_rate", 220e12),
        ("burn_in_rate", 220e12),
    ],
    shares_of_peak: &[
        ("device_local_copy", 0.89),
        ("device_local_read_sm", 0.955),
        ("device_local_write_sm", 0.975),
        ("device_local_copy_sm", 0.885),
        ("device_local_copy_tma", 0.875),
    ],
};

/// It has the same chip, and agrees within 3%. But with some drivers their own copy reaches only 65% on it.
const H200: Healthy = Healthy { shares_of_peak: H100_SXM.shares_of_peak.split_at(1).1, ..H100_SXM };

/// It has the same chip, with at least as much power. Its memory has not been measured.
const GH200: Healthy = Healthy { shares_of_peak: &[], ..H100_SXM };

/// Each model as the driver names it.
const MEASURED: [(&str, &Healthy); 5] = [
    ("NVIDIA H100 80GB HBM3", &H100_SXM),
    ("NVIDIA H200", &H200),
    ("NVIDIA GH200 120GB", &GH200),
    ("NVIDIA GH200 480GB", &GH200),
    ("Simulated H100", &H100_SXM),
];

/// The counts of NVLinks or xGMI links that are up on whole boards, from the fewest. 0 is a card with no bridge.
const NVLINKS: [(&str, &[u32]); 23] = [
    ("NVIDIA A100-PCIE-40GB", &[0, 4, 8, 12]),
    ("NVIDIA A100 80GB PCIe", &[0, 4, 8, 12]),
    ("NVIDIA H100 PCIe", &[0, 4, 8, 12]),
    ("NVIDIA A100-SXM4-40GB", &[12]),
    ("NVIDIA A100-SXM4-80GB", &[12]),
    ("NVIDIA H100 80GB HBM3", &[18]),
    ("NVIDIA H100 NVL", &[0, 12]),
    ("NVIDIA H800", &[8]),
    ("NVIDIA A800-SXM4-80GB", &[8]),
    ("NVIDIA H20", &[18]),
    ("NVIDIA H20-3e", &[18]),
    ("NVIDIA H200", &[18]),
    ("NVIDIA H200 NVL", &[0, 18]),
    ("NVIDIA B200", &[18]),
    ("NVIDIA B300 SXM6 AC", &[18]),
    ("NVIDIA GB200", &[18]),
    ("NVIDIA GB300", &[18]),
    ("Simulated H100", &[0, 12, 18]),
    ("AMD Instinct MI300X", &[7]),
    ("AMD Instinct MI308X", &[7]),
    ("AMD Instinct MI325X", &[7]),
    ("AMD Instinct MI350X", &[7]),
    ("AMD Instinct MI355X", &[7]),
];

/// The C2C links of a whole module, by the start of its model's name.
const C2C_LINKS: [(&str, u32); 3] =
    [("NVIDIA GH200", 10), ("NVIDIA GB200", 5), ("NVIDIA GB300", 5)];

impl Healthy {
    /// `None` for any other model, and for a MIG slice of one of these.
    pub fn of(gpu: &GpuInfo) -> Option<&'static Self> {
        let (_, healthy) = MEASURED.iter().find(|(model, _)| gpu.model == *model)?;
        (healthy.sms == gpu.sm_count).then_some(*healthy)
    }

    pub fn figure(&self, metric: &str, peak: Option<f64>) -> Option<f64> {
        let find = |rows: &[(&str, f64)]| Some(rows.iter().find(|row| row.0 == metric)?.1);
        find(self.rates).or_else(|| Some(find(self.shares_of_peak)? * peak?))
    }
}

/// How many NVLinks the nearest whole board of this model has, given that `up` are up.
pub fn whole_nvlinks(gpu: &GpuInfo, up: u32) -> Option<u32> {
    let (_, counts) = NVLINKS.iter().find(|(model, _)| gpu.model == *model)?;
    counts.iter().copied().find(|&count| count >= up)
}

/// Whether the model comes only on baseboards and trays, whose GPUs number a power of two.
pub(super) fn comes_on_boards(gpu: &GpuInfo) -> bool {
    whole_nvlinks(gpu, 0).is_some_and(|least| least > 0)
}

pub fn whole_c2c_links(gpu: &GpuInfo) -> Option<u32> {
    Some(C2C_LINKS.iter().find(|(model, _)| gpu.model.starts_with(model))?.1)
}

/// The BF16 operations that one SM of this kind should do in a cycle.
pub fn tensor_work_per_cycle(gpu: &GpuInfo, by_wgmma: bool) -> f64 {
    let is = |name: &str| gpu.model.split([' ', '-']).any(|word| word == name);
    match gpu.compute_capability {
        // Measured. An H20's data sheet has a quarter of an H100's rate.
        (9, _) => (if by_wgmma { 3700.0 } else { 2400.0 }) / if is("H20") { 4.0 } else { 1.0 },
        (8, 0) | (10, _) => 2048.0,
        (8, 9) if is("L40S") => 1024.0,
        (0, GpuInfo::GFX90A) => 1024.0,
        (0, GpuInfo::GFX942) => 2048.0,
        (0, GpuInfo::GFX950) => 4096.0,
        // The least of any card with BF16.
        _ => 512.0,
    }
}

/// Its dies have six links or seven, and most pairs reach each other through a third.
pub(super) fn has_uneven_links(gpu: &GpuInfo) -> bool {
    gpu.model == "AMD Instinct MI250"
}
