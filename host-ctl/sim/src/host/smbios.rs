//! The firmware's table of DIMM slots, laid out as SMBIOS 3.2 has it.

use rackqual_dram::sim::{DIMM_BYTES, DIMMS, NODES};

const ARRAY_HANDLE: u16 = 0x1000;
const DDR5: u8 = 0x22;
const RATED_SPEED: u16 = 5600;
const SPEED: u16 = 4800;

fn structure(
    kind: u8,
    handle: u16,
    length: u8,
    fields: &[(usize, &[u8])],
    texts: &[&str],
) -> Vec<u8> {
    let mut bytes = vec![0; length.into()];
    let header: [(usize, &[u8]); 2] = [(0, &[kind, length]), (2, &handle.to_le_bytes())];
    for &(offset, field) in header.iter().chain(fields) {
        bytes[offset..offset + field.len()].copy_from_slice(field);
    }
    bytes.extend(texts.join("\0").bytes().chain([0, 0]));
    bytes
}

/// `serial` is `None` for an empty slot.
fn slot(handle: u16, label: &str, serial: Option<String>) -> Vec<u8> {
    let place: [(usize, &[u8]); 2] = [(0x04, &ARRAY_HANDLE.to_le_bytes()), (0x10, &[1, 0])];
    let Some(serial) = serial else { return structure(17, handle, 0x54, &place, &[label]) };
    let dimm: [(usize, &[u8]); 6] = [
        (0x0c, &0x7fff_u16.to_le_bytes()),
        (0x12, &[DDR5]),
        (0x15, &RATED_SPEED.to_le_bytes()),
        (0x17, &[2, 3, 0, 4]),
        (0x1c, &(DIMM_BYTES >> 20).to_le_bytes()[..4]),
        (0x20, &SPEED.to_le_bytes()),
    ];
    let texts = [label, "Simulated", &serial, "SIM-DDR5-64G"];
    structure(17, handle, 0x54, &[&place[..], &dimm[..]].concat(), &texts)
}

/// Each channel has two slots, of which the first is full unless its DIMM is `missing`.
pub fn table(batch: u32, missing: &[u32]) -> Vec<u8> {
    let mut table = structure(16, ARRAY_HANDLE, 0x17, &[(0x04, &[3, 3, 6])], &[]);
    let places =
        (1..=NODES).flat_map(|cpu| ('A'..).take((DIMMS / NODES) as usize).map(move |it| (cpu, it)));
    for ((dimm, (cpu, channel)), handle) in (0..).zip(places).zip((0x1100..).step_by(2)) {
        let serial = (!missing.contains(&dimm)).then(|| format!("SIM{batch:08X}M{dimm}"));
        table.extend(slot(handle, &format!("P{cpu}-DIMM{channel}1"), serial));
        table.extend(slot(handle + 1, &format!("P{cpu}-DIMM{channel}2"), None));
    }
    table.extend(structure(127, 0xffff, 4, &[], &[]));
    table
}
