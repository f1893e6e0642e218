//! Each built-in platform, from measured and published figures. docs/platforms.md gives the sources.
//! Nothing here comes from rackqual's own floors.

use std::ops::RangeInclusive;

use rackqual_shared::wire::{GpuInfo, Link};

use super::network::Network;

/// Healthy GPUs lie anywhere in it.
pub type Spread = RangeInclusive<f64>;

#[derive(Clone)]
pub struct Board {
    pub name: &'static str,
    /// As the driver names the GPU.
    pub model: &'static str,
    pub device_id: u16,
    pub capability: (u32, u32),
    pub sms: u32,
    pub memory_mib: u64,
    pub l2_mib: u64,
    pub bus_bits: u32,
    pub memory_megahertz: u64,
    pub watts: u64,
    pub top_megahertz: u64,
    /// Each GPU's PCI domain and bus.
    pub places: &'static [(u16, u8)],
    pub sockets: usize,
    pub pcie: Link,
    pub ports: Ports,
    pub network: Network,
    pub nvlink: Nvlink,
    /// 0 where the host link is PCIe.
    pub c2c_links: u32,
    pub host: HostRates,
    pub memory: MemoryRates,
    pub peer: PeerRates,
    /// BF16 operations of one SM in one cycle, and the clock that it holds meanwhile.
    pub tensor_work: f64,
    pub loaded_megahertz: f64,
}

/// What is between each GPU and its CPU.
#[derive(Clone, Copy, PartialEq)]
pub enum Ports {
    Root,
    /// One for this many GPUs.
    Switch(usize),
    /// A virtual machine shows neither ports nor sockets.
    Hidden,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Nvlink {
    None,
    /// Blackwell's switches are not on the PCI bus.
    Switch {
        links: u32,
        megabytes: u64,
        switches_on_bus: u8,
    },
    /// Pairs, with 12 of 18 links in use.
    Bridged,
    /// xGMI, with one link to every other GPU.
    Mesh,
}

/// In GB/s. A pair is by a copy engine, and by a kernel.
#[derive(Clone)]
pub struct HostRates {
    pub to_gpu: [Spread; 2],
    pub to_host: [Spread; 2],
    pub both_ways_to_gpu: Spread,
    pub both_ways_to_host: Spread,
    pub both_ways_by_kernel: Spread,
    pub latency_seconds: f64,
}

/// In GB/s of traffic.
#[derive(Clone)]
pub struct MemoryRates {
    pub read: f64,
    pub write: f64,
    pub kernel_copy: f64,
    pub driver_copy: f64,
}

#[derive(Clone)]
pub struct PeerRates {
    /// These five are shares of NVLink's signalling rate. The first is NCCL's bus bandwidth.
    pub all_reduce: f64,
    pub engine: f64,
    pub kernel: f64,
    pub engine_from_many: f64,
    pub kernel_to_many: Spread,
    /// In GB/s, within a socket and across two.
    pub through_host: [f64; 2],
    pub latency_seconds: f64,
}

pub const C2C_MEGABYTES: u64 = 44_712;
pub const HOPPER_NVLINK_MEGABYTES: u64 = 26_562;

const PCIE_4: Link = Link { generation: 4, width: 16 };
const PCIE_5: Link = Link { generation: 5, width: 16 };
/// Only commands cross it.
const GRACE_PCIE: Link = Link { generation: 4, width: 1 };
const EIGHT: &[(u16, u8)] =
    &[(0, 0x18), (0, 0x38), (0, 0x58), (0, 0x78), (0, 0x98), (0, 0xb8), (0, 0xd8), (0, 0xf8)];

const fn just(rate: f64) -> Spread {
    rate..=rate
}

/// Where only the driver's copy is published, a kernel is taken to do as well as that.
const fn all_at(rate: f64) -> MemoryRates {
    MemoryRates { read: rate, write: rate, kernel_copy: rate, driver_copy: rate }
}

/// An H200's measured rates, for a GPU with this share of its SMs or of its pins, whichever is less.
const fn of_an_h200(share: f64, driver_copy: f64) -> MemoryRates {
    MemoryRates {
        read: 4600.0 * share,
        write: 4690.0 * share,
        kernel_copy: 4260.0 * share,
        driver_copy,
    }
}

const HGX_H100: Board = Board {
    name: "hgx-h100",
    model: "Simulated H100",
    device_id: 0x2330,
    capability: (9, 0),
    sms: 132,
    memory_mib: 81_079,
    l2_mib: 50,
    bus_bits: 5120,
    memory_megahertz: 2619,
    watts: 700,
    top_megahertz: 1980,
    places: EIGHT,
    sockets: 2,
    pcie: PCIE_5,
    ports: Ports::Switch(1),
    network: Network::HOPPER,
    nvlink: Nvlink::Switch { links: 18, megabytes: HOPPER_NVLINK_MEGABYTES, switches_on_bus: 4 },
    c2c_links: 0,
    host: HostRates {
        to_gpu: [just(51.0), just(51.0)],
        to_host: [just(53.6), just(53.6)],
        both_ways_to_gpu: just(37.8),
        both_ways_to_host: just(50.4),
        both_ways_by_kernel: just(41.0),
        latency_seconds: 1230e-9,
    },
    memory: MemoryRates { read: 3235.0, write: 3302.0, kernel_copy: 3050.0, driver_copy: 3050.0 },
    peer: HOPPER_PEERS,
    tensor_work: 3182.0,
    loaded_megahertz: 1500.0,
};

const HOPPER_PEERS: PeerRates = PeerRates {
    all_reduce: 476.0 / 478.1,
    engine: 0.8,
    kernel: 0.744,
    engine_from_many: 0.8,
    kernel_to_many: just(0.744),
    through_host: [38.0, 21.0],
    latency_seconds: 820e-9,
};

/// One whole node of H800s is published, with the widest spreads that are known of a healthy one.
const H800_HOST: HostRates = HostRates {
    to_gpu: [just(55.3), 35.2..=51.5],
    to_host: [just(55.1), just(52.8)],
    both_ways_to_gpu: just(52.8),
    both_ways_to_host: 34.4..=50.5,
    both_ways_by_kernel: 34.4..=41.0,
    latency_seconds: 1230e-9,
};
const H800_PEERS: PeerRates = PeerRates {
    engine: 172.2 / 212.5,
    kernel: 165.5 / 212.5,
    engine_from_many: 142.1 / 212.5,
    kernel_to_many: 137.0 / 212.5..=166.0 / 212.5,
    ..HOPPER_PEERS
};

const PCIE_4_HOST: HostRates = HostRates {
    to_gpu: [25.0..=26.0, just(25.1)],
    to_host: [25.0..=26.0, just(25.1)],
    both_ways_to_gpu: 11.0..=13.0,
    both_ways_to_host: 24.0..=25.0,
    both_ways_by_kernel: 11.0..=13.0,
    latency_seconds: 1230e-9,
};

const BLACKWELL_PEERS: PeerRates = PeerRates {
    all_reduce: 835.0 / 956.25,
    engine: 768.0 / 956.25,
    kernel: 717.2 / 956.25,
    engine_from_many: 658.7 / 956.25,
    kernel_to_many: 717.0 / 956.25..=795.0 / 956.25,
    latency_seconds: 1727e-9,
    ..HOPPER_PEERS
};

const HGX_B200: Board = Board {
    name: "hgx-b200",
    model: "NVIDIA B200",
    device_id: 0x2901,
    capability: (10, 0),
    sms: 148,
    memory_mib: 182_630,
    l2_mib: 126,
    bus_bits: 7680,
    memory_megahertz: 3996,
    watts: 1000,
    top_megahertz: 1965,
    network: Network::BLACKWELL,
    nvlink: Nvlink::Switch { links: 18, megabytes: 53_125, switches_on_bus: 0 },
    host: H800_HOST,
    memory: all_at(5430.0),
    peer: BLACKWELL_PEERS,
    tensor_work: 1900.0,
    loaded_megahertz: 1900.0,
    ..HGX_H100
};

/// The first is the default.
pub const BOARDS: [Board; 10] = [
    HGX_H100,
    Board {
        name: "hgx-a100",
        model: "NVIDIA A100-SXM4-80GB",
        device_id: 0x20b2,
        capability: (8, 0),
        sms: 108,
        memory_mib: 81_051,
        l2_mib: 40,
        memory_megahertz: 1593,
        watts: 400,
        top_megahertz: 1410,
        pcie: PCIE_4,
        ports: Ports::Switch(2),
        network: Network::AMPERE,
        nvlink: Nvlink::Switch { links: 12, megabytes: 25_000, switches_on_bus: 6 },
        host: PCIE_4_HOST,
        memory: all_at(1750.0),
        peer: PeerRates {
            all_reduce: 228.0 / 300.0,
            engine: 235.0 / 300.0,
            engine_from_many: 235.0 / 300.0,
            ..HOPPER_PEERS
        },
        tensor_work: 1900.0,
        loaded_megahertz: 1350.0,
        ..HGX_H100
    },
    Board {
        name: "hgx-h200",
        model: "NVIDIA H200",
        device_id: 0x2335,
        memory_mib: 143_156,
        l2_mib: 60,
        bus_bits: 6016,
        memory_megahertz: 3201,
        memory: of_an_h200(1.0, 3110.0),
        ..HGX_H100
    },
    Board {
        name: "hgx-h20",
        model: "NVIDIA H20-3e",
        device_id: 0x232c,
        sms: 78,
        memory_mib: 143_156,
        l2_mib: 60,
        bus_bits: 6016,
        memory_megahertz: 3201,
        watts: 500,
        network: Network::ROCE,
        host: H800_HOST,
        memory: of_an_h200(78.0 / 132.0, 2180.0),
        peer: H800_PEERS,
        tensor_work: 615.0,
        loaded_megahertz: 1950.0,
        ..HGX_H100
    },
    HGX_B200,
    Board {
        name: "h100-nvl",
        model: "NVIDIA H100 NVL",
        device_id: 0x2321,
        memory_mib: 95_330,
        l2_mib: 60,
        bus_bits: 6016,
        watts: 400,
        top_megahertz: 1785,
        places: &[(0, 0x18), (0, 0x38), (0, 0x98), (0, 0xb8)],
        ports: Ports::Root,
        network: Network::NONE,
        nvlink: Nvlink::Bridged,
        memory: of_an_h200(3939.0 / 4814.0, 2950.0),
        peer: PeerRates { all_reduce: 208.0 / 318.7, engine: 256.6 / 318.7, ..HOPPER_PEERS },
        loaded_megahertz: 1150.0,
        ..HGX_H100
    },
    Board {
        name: "l40s-vm",
        model: "NVIDIA L40S",
        device_id: 0x26b9,
        capability: (8, 9),
        sms: 142,
        memory_mib: 45_373,
        l2_mib: 96,
        bus_bits: 384,
        memory_megahertz: 9001,
        watts: 350,
        top_megahertz: 2520,
        places: &[(0, 0x38), (0, 0x3a), (0, 0x3c), (0, 0x3e)],
        pcie: PCIE_4,
        ports: Ports::Hidden,
        network: Network::NONE,
        nvlink: Nvlink::None,
        host: HostRates {
            to_gpu: [23.9..=26.4, just(25.1)],
            to_host: [26.3..=27.1, just(25.1)],
            ..PCIE_4_HOST
        },
        memory: all_at(700.0),
        peer: PeerRates { through_host: [26.3, 21.8], ..HOPPER_PEERS },
        tensor_work: 900.0,
        loaded_megahertz: 2000.0,
        ..HGX_H100
    },
    Board {
        name: "gh200",
        model: "NVIDIA GH200 480GB",
        device_id: 0x2342,
        memory_mib: 97_280,
        l2_mib: 60,
        bus_bits: 6144,
        watts: 900,
        places: &[(9, 1)],
        sockets: 1,
        pcie: GRACE_PCIE,
        ports: Ports::Root,
        network: Network::GRACE_HOPPER,
        nvlink: Nvlink::None,
        c2c_links: 10,
        host: HostRates {
            to_gpu: [335.0..=338.0, 335.0..=338.0],
            to_host: [273.0..=295.0, 273.0..=295.0],
            both_ways_to_gpu: 136.0..=169.0,
            both_ways_to_host: 136.0..=169.0,
            both_ways_by_kernel: 136.0..=169.0,
            latency_seconds: 586e-9,
        },
        memory: of_an_h200(4023.0 / 4814.0, 2840.0),
        ..HGX_H100
    },
    Board {
        name: "gb200",
        model: "NVIDIA GB200",
        device_id: 0x2941,
        sms: 152,
        memory_mib: 188_416,
        bus_bits: 7936,
        watts: 1200,
        top_megahertz: 2062,
        places: &[(8, 1), (9, 1), (0x18, 1), (0x19, 1)],
        pcie: GRACE_PCIE,
        ports: Ports::Root,
        network: Network::GRACE_BLACKWELL,
        c2c_links: 5,
        host: HostRates {
            to_gpu: [just(200.7), just(200.9)],
            to_host: [just(193.5), just(193.4)],
            both_ways_to_gpu: just(164.8),
            both_ways_to_host: just(162.6),
            both_ways_by_kernel: just(162.6),
            latency_seconds: 586e-9,
        },
        memory: all_at(6547.0),
        peer: PeerRates { all_reduce: 663.0 / 956.25, ..BLACKWELL_PEERS },
        ..HGX_B200
    },
    Board {
        name: "mi300x",
        model: "AMD Instinct MI300X",
        device_id: 0x74a1,
        capability: (0, GpuInfo::GFX942),
        sms: 304,
        memory_mib: 196_592,
        l2_mib: 256,
        bus_bits: 8192,
        memory_megahertz: 2600,
        watts: 750,
        top_megahertz: 2100,
        nvlink: Nvlink::Mesh,
        host: HostRates {
            to_gpu: [just(56.0), just(51.0)],
            to_host: [just(56.0), just(53.6)],
            ..HGX_H100.host
        },
        memory: all_at(4250.0),
        peer: PeerRates {
            all_reduce: 316.0 / 448.0,
            engine: 49.0 / 64.0,
            kernel: 49.0 / 64.0,
            engine_from_many: 45.0 / 64.0,
            kernel_to_many: just(45.0 / 64.0),
            ..HOPPER_PEERS
        },
        tensor_work: 1500.0,
        loaded_megahertz: 1350.0,
        ..HGX_H100
    },
];
