//! A BlueField-3 as Linux shows it, written out under any folder.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

/// The card's first function, under the root.
pub const FUNCTION: &str = "sys/devices/pci0000:00/0000:00:00.0/0000:03:00.0";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Arm,
    HostInDpuMode,
    HostInNicMode,
}

pub fn lay_out(root: &Path, view: View, serial: &str) -> io::Result<()> {
    let write = |path: &str, contents: &[u8]| {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap_or(root)).and_then(|()| fs::write(path, contents))
    };
    let bridge = "sys/devices/pci0000:00/0000:00:00.0";
    let functions = [0, 1].map(|port| format!("{bridge}/0000:03:00.{port}"));
    for folder in ["sys/bus/pci/devices", "sys/class/net", "sys/class/infiniband"] {
        fs::create_dir_all(root.join(folder))?;
    }
    for device in functions.iter().map(String::as_str).chain([bridge]) {
        for (file, text) in [
            ("vendor", "0x15b3\n"),
            ("aer_dev_correctable", "RxErr 0\nBadTLP 2\nBadDLLP 0\nTOTAL_ERR_COR 2\n"),
            ("aer_dev_nonfatal", "Undefined 0\nCmpltTO 0\nTOTAL_ERR_NONFATAL 0\n"),
            ("aer_dev_fatal", "Undefined 0\nDLP 0\nTOTAL_ERR_FATAL 0\n"),
        ] {
            write(&format!("{device}/{file}"), text.as_bytes())?;
        }
        let (_, address) = device.rsplit_once('/').unwrap_or_default();
        symlink(
            Path::new("../../../..").join(device),
            root.join("sys/bus/pci/devices").join(address),
        )?;
    }
    for (port, function) in functions.iter().enumerate() {
        write(&format!("{function}/vpd"), &vital_product_data(serial))?;
        let (rdma, hwmon) = (format!("infiniband/mlx5_{port}"), format!("hwmon/hwmon{port}"));
        for (file, text) in [
            ("device".into(), "0xa2dc"),
            ("class".into(), "0x020000"),
            (format!("{rdma}/fw_ver"), "32.43.1014"),
            (format!("{rdma}/ports/1/counters/symbol_error"), "0"),
            (format!("{rdma}/ports/1/counters/link_downed"), "0"),
            (format!("net/sim{port}/statistics/rx_crc_errors"), "7"),
            (format!("net/sim{port}/carrier_down_count"), "1"),
            (format!("net/sim{port}/statistics/tx_packets"), "41"),
            (format!("net/sim{port}/statistics/rx_packets"), "43"),
            (format!("net/sim{port}/statistics/rx_dropped"), "5"),
            (format!("net/sim{port}/address"), ["02:00:00:00:00:10", "02:00:00:00:00:11"][port]),
            (format!("net/sim{port}/type"), "1"),
            (format!("net/sim{port}/mtu"), "1500"),
            (format!("net/sim{port}/carrier"), "1"),
            (format!("net/sim{port}/speed"), "200000"),
            (format!("{rdma}/ports/1/state"), "4: ACTIVE"),
            (format!("{rdma}/ports/1/gids/0"), "fe80:0000:0000:0000:0000:00ff:fe00:0010"),
            (format!("{rdma}/ports/1/gid_attrs/types/0"), "IB/RoCE v1"),
            (format!("{rdma}/ports/1/gids/3"), "0000:0000:0000:0000:0000:ffff:c000:0200"),
            (format!("{rdma}/ports/1/gid_attrs/types/3"), "RoCE v2"),
            ("numa_node".into(), "1"),
            (format!("{hwmon}/name"), "mlx5"),
            (format!("{hwmon}/temp1_label"), "asic"),
            (format!("{hwmon}/temp1_input"), "58000"),
            (format!("{hwmon}/temp1_crit"), "105000"),
        ] {
            write(&format!("{function}/{file}"), format!("{text}\n").as_bytes())?;
        }
        let interface = format!("{function}/net/sim{port}");
        symlink("../..", root.join(&interface).join("device"))?;
        symlink("../../../../bus/pci/drivers/mlx5_core", root.join(function).join("driver"))?;
        symlink(
            Path::new("../../..").join(interface),
            root.join(format!("sys/class/net/sim{port}")),
        )?;
        symlink("../..", root.join(function).join(&rdma).join("device"))?;
        symlink(
            Path::new("../../..").join(function).join(rdma),
            root.join(format!("sys/class/infiniband/mlx5_{port}")),
        )?;
    }
    // Small enough that the Arm's memory test is a scale model too.
    write("proc/meminfo", b"MemTotal:          65536 kB\nMemAvailable:      32768 kB\n")?;
    if view == View::Arm {
        return write("sys/bus/platform/devices/MLNXBF04:00/modalias", b"acpi:MLNXBF04:\n");
    }
    let mode = if view == View::HostInNicMode { "NIC mode" } else { "DPU mode" };
    let misc =
        format!("DISPLAY_LEVEL   0\nBF_MODE         {mode}\nDEV_NAME        pcie-0000:03:00.2\n");
    write("dev/rshim0/misc", misc.as_bytes())
}

/// A name, a read-only block of keywords, and the end tag.
fn vital_product_data(serial: &str) -> Vec<u8> {
    let block = |tag: u8, body: &[u8]| [&[tag], &body.len().to_le_bytes()[..2], body].concat();
    let keyword = |(key, value): (&str, &str)| {
        [key.as_bytes(), &value.len().to_le_bytes()[..1], value.as_bytes()].concat()
    };
    let keywords = [("PN", "900-9D3B6-SIM       "), ("EC", "A1"), ("SN", serial), ("RV", "\0")];
    [
        block(0x82, b"Simulated BlueField-3 "),
        block(0x90, &keywords.map(keyword).concat()),
        vec![0x78],
    ]
    .concat()
}
