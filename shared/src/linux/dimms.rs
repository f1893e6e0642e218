//! The machine's DIMM slots, as its firmware lists them in SMBIOS.
//!
//! Only root may read that table. udev keeps a copy of its memory devices that anyone may read.

use std::fs;

use super::sysfs::{Sysfs, read};

const TABLE: &str = "firmware/dmi/tables/DMI";
const UDEV_COPY: &str = "../run/udev/data/+dmi:id";
const MEMORY_ARRAY: u8 = 16;
const MEMORY_DEVICE: u8 = 17;
const END_OF_TABLE: u8 = 127;
const SYSTEM_MEMORY: u64 = 3;
/// What firmware writes where it has nothing to say.
const PLACEHOLDERS: [&str; 7] =
    ["", "unknown", "not specified", "not provided", "no dimm", "none", "<out of spec>"];

/// One slot, full or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DimmSlot {
    /// The N of its part's name, `dimmN`. An empty slot has one only if it should be full.
    pub number: Option<u32>,
    /// What is printed on the board, such as `P1-DIMMA1`.
    pub label: String,
    /// 0 when it is empty.
    pub bytes: u64,
    /// Such as `DDR5`.
    pub kind: Option<String>,
    pub maker: Option<String>,
    pub part_number: Option<String>,
    pub serial: Option<String>,
    /// In millions of transfers a second: what the DIMM can do, and what it runs at.
    pub rated_speed: Option<u64>,
    pub speed: Option<u64>,
    /// For a slot that should be full, the label of the full one in its place at another socket.
    pub twin: Option<String>,
}

impl Sysfs {
    /// In the firmware's order. There are none without SMBIOS, or with neither root nor udev.
    pub fn dimm_slots(&self) -> Vec<DimmSlot> {
        let listed = match fs::read(self.0.join(TABLE)) {
            Ok(table) => from_table(&table),
            Err(_) => from_udev(&read(&self.0.join(UDEV_COPY)).unwrap_or_default()),
        };
        let mut slots = labelled(listed);
        if !slots.is_empty() {
            find_twins(&mut slots, self.sockets().len());
        }
        let wanted = slots.iter_mut().filter(|slot| slot.bytes > 0 || slot.twin.is_some());
        wanted.zip(0..).for_each(|(slot, number)| slot.number = Some(number));
        slots
    }
}

/// A slot, and its bank.
type Listed = (DimmSlot, Option<String>);

/// Some firmware calls a slot of every channel `DIMM 0`, and tells them apart by the bank.
fn labelled(listed: Vec<Listed>) -> Vec<DimmSlot> {
    let repeats = |label: &str| listed.iter().filter(|(slot, _)| slot.label == label).count() > 1;
    let with_bank = |(slot, bank): &Listed| match bank {
        Some(bank) if repeats(&slot.label) => {
            DimmSlot { label: format!("{bank} {}", slot.label), ..slot.clone() }
        }
        _ => slot.clone(),
    };
    listed.iter().map(with_bank).collect()
}

/// Firmware lists each socket's slots together and in the same order, and sockets are filled alike.
/// Two that have under half of their full slots in common are laid out in some other way, and slots
/// that are all empty are those of a socket with no CPU.
fn find_twins(slots: &mut [DimmSlot], sockets: usize) {
    if sockets < 2 || !slots.len().is_multiple_of(sockets) {
        return;
    }
    let (each, all) = (slots.len() / sockets, slots.to_vec());
    for socket in slots.chunks_mut(each) {
        for other in all.chunks(each) {
            let pairs = || socket.iter().zip(other).map(|(a, b)| (a.bytes > 0, b.bytes > 0));
            let common = pairs().filter(|&(own, theirs)| own && theirs).count();
            let only_own = pairs().filter(|&(own, theirs)| own && !theirs).count();
            if common > 0 && common >= only_own && are_in_step(socket, other) {
                let empty =
                    socket.iter_mut().zip(other).filter(|(a, b)| a.bytes == 0 && b.bytes > 0);
                empty.for_each(|(own, twin)| own.twin = Some(twin.label.clone()));
            }
        }
    }
}

/// Where one socket has more slots than the other, the numbers in the halves' labels fall out of step.
fn are_in_step(one: &[DimmSlot], other: &[DimmSlot]) -> bool {
    let number = |slot: &DimmSlot| {
        slot.label.rsplit(|c: char| !c.is_ascii_digit()).find_map(|it| it.parse::<u32>().ok())
    };
    let pairs =
        one.iter().zip(other).filter_map(|(a, b)| Some(number(a)?.wrapping_sub(number(b)?)));
    pairs.clone().min() == pairs.max()
}

fn meaningful(text: &str) -> Option<String> {
    let text = text.trim();
    (!PLACEHOLDERS.iter().any(|it| it.eq_ignore_ascii_case(text))).then(|| text.into())
}

/// One entry of the table: its fields, and the strings that they refer to by number.
struct Structure<'a> {
    fields: &'a [u8],
    strings: &'a [u8],
}

impl Structure<'_> {
    fn number(&self, offset: usize, bytes: usize) -> Option<u64> {
        let field = self.fields.get(offset..offset + bytes)?;
        Some(field.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn text(&self, offset: usize) -> Option<String> {
        let index = usize::from(*self.fields.get(offset)?).checked_sub(1)?;
        meaningful(&String::from_utf8_lossy(self.strings.split(|&byte| byte == 0).nth(index)?))
    }

    fn bytes(&self) -> Option<u64> {
        match self.number(0x0c, 2)? {
            0xffff => None,
            0x7fff => Some((self.number(0x1c, 4)? & 0x7fff_ffff) << 20),
            kibibytes @ 0x8000.. => Some((kibibytes & 0x7fff) << 10),
            mebibytes => Some(mebibytes << 20),
        }
    }

    fn speed(&self, offset: usize, extended: usize) -> Option<u64> {
        let speed = self.number(offset, 2)?;
        if speed == 0xffff { self.number(extended, 4) } else { Some(speed) }.filter(|&it| it > 0)
    }

    fn kind(&self) -> Option<&'static str> {
        Some(match self.number(0x12, 1)? {
            0x09 => "Flash",
            0x18 => "DDR3",
            0x1a => "DDR4",
            0x1e => "LPDDR4",
            0x1f => "Logical non-volatile device",
            0x20 => "HBM",
            0x21 => "HBM2",
            0x22 => "DDR5",
            0x23 => "LPDDR5",
            0x24 => "HBM3",
            _ => return None,
        })
    }
}

fn structures(mut table: &[u8]) -> impl Iterator<Item = Structure<'_>> {
    std::iter::from_fn(move || {
        let &[kind, length, ..] = table else { return None };
        let (fields, rest) = table.split_at_checked(length.into())?;
        let end = rest.windows(2).position(|pair| pair == [0, 0])?;
        table = &rest[end + 2..];
        (kind != END_OF_TABLE && length >= 4).then(|| Structure { fields, strings: &rest[..end] })
    })
}

/// The firmware's own flash, and memory in the CPU's package, are listed beside the DIMMs.
fn takes_a_slot((slot, _): &Listed) -> bool {
    slot.kind.as_ref().is_none_or(|kind| kind != "Flash" && !kind.starts_with("HBM"))
}

fn from_table(table: &[u8]) -> Vec<Listed> {
    let of_kind = |kind| structures(table).filter(move |it| it.fields[0] == kind);
    let is_system_memory = |device: &Structure| {
        let array = of_kind(MEMORY_ARRAY).find(|array| array.number(2, 2) == device.number(4, 2));
        array.is_none_or(|array| array.number(5, 1) == Some(SYSTEM_MEMORY))
    };
    let listed = |device: Structure| {
        let slot = DimmSlot {
            label: device.text(0x10).unwrap_or_default(),
            bytes: device.bytes()?,
            kind: device.kind().map(Into::into),
            maker: device.text(0x17),
            serial: device.text(0x18),
            part_number: device.text(0x1a),
            rated_speed: device.speed(0x15, 0x54),
            speed: device.speed(0x20, 0x58),
            ..DimmSlot::default()
        };
        Some((slot, device.text(0x11)))
    };
    let devices = of_kind(MEMORY_DEVICE).filter(is_system_memory);
    devices.filter_map(listed).filter(takes_a_slot).collect()
}

fn from_udev(properties: &str) -> Vec<Listed> {
    let listed = |device: u32| {
        let prefix = format!("E:MEMORY_DEVICE_{device}_");
        let own: Vec<&str> = properties.lines().filter_map(|it| it.strip_prefix(&prefix)).collect();
        let text = |key: &str| {
            meaningful(own.iter().find_map(|it| it.strip_prefix(key)?.strip_prefix('='))?)
        };
        let number = |key| text(key)?.parse::<u64>().ok();
        let slot = DimmSlot {
            label: text("LOCATOR").unwrap_or_default(),
            bytes: number("SIZE").unwrap_or(0),
            kind: text("TYPE").filter(|kind| kind != "Other" && kind != "RAM"),
            maker: text("MANUFACTURER"),
            serial: text("SERIAL_NUMBER"),
            part_number: text("PART_NUMBER"),
            rated_speed: number("SPEED_MTS"),
            speed: number("CONFIGURED_SPEED_MTS"),
            ..DimmSlot::default()
        };
        (!own.is_empty()).then(|| (slot, text("BANK_LOCATOR")))
    };
    (0..).map_while(listed).filter(takes_a_slot).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `1` is a full slot.
    fn twins(sockets: usize, pattern: &str) -> Vec<(String, String)> {
        let slot = |(index, full): (usize, char)| DimmSlot {
            label: index.to_string(),
            bytes: (full == '1').into(),
            ..DimmSlot::default()
        };
        let mut slots: Vec<DimmSlot> = pattern.chars().enumerate().map(slot).collect();
        find_twins(&mut slots, sockets);
        slots.into_iter().filter_map(|slot| Some((slot.label, slot.twin?))).collect()
    }

    #[test]
    fn a_slot_should_be_full_only_if_its_twin_at_another_socket_is() {
        assert_eq!(twins(2, "10101010"), []);
        assert_eq!(twins(2, "10101000"), [("6".into(), "2".into())]);
        assert_eq!(twins(2, "00101010"), [("0".into(), "4".into())]);
        assert_eq!(twins(2, "10111101"), [("1".into(), "5".into()), ("6".into(), "2".into())]);
        assert_eq!(twins(2, "10100101"), []);
        assert_eq!(twins(2, "10100000"), []);
        assert_eq!(twins(1, "10101000"), []);
        assert_eq!(twins(2, "1010100"), []);
    }

    #[test]
    fn a_board_with_more_slots_at_one_socket_has_no_twins() {
        let slot = |label: &str| DimmSlot {
            label: label.into(),
            bytes: (!["A5", "A6"].contains(&label)).into(),
            ..DimmSlot::default()
        };
        let mut slots = Vec::from_iter("A1 A2 A3 A4 A5 A6 B1 B2 B3 B4".split(' ').map(slot));
        find_twins(&mut slots, 2);
        assert!(slots.iter().all(|slot| slot.twin.is_none()));
    }

    #[test]
    fn udev_gives_the_slots_to_a_user_and_repeated_labels_gain_their_bank() {
        let properties = "I:812\nE:MEMORY_ARRAY_NUM_DEVICES=2\nE:MEMORY_DEVICE_0_SIZE=68719476736\n\
            E:MEMORY_DEVICE_0_LOCATOR=DIMM 0\nE:MEMORY_DEVICE_0_BANK_LOCATOR=P0 CHANNEL A\n\
            E:MEMORY_DEVICE_0_TYPE=<OUT OF SPEC>\nE:MEMORY_DEVICE_0_SPEED_MTS=5600\n\
            E:MEMORY_DEVICE_0_CONFIGURED_SPEED_MTS=4800\nE:MEMORY_DEVICE_1_PRESENT=0\n\
            E:MEMORY_DEVICE_1_LOCATOR=DIMM 0\nE:MEMORY_DEVICE_1_BANK_LOCATOR=P0 CHANNEL B\n";
        let slots = labelled(from_udev(properties));
        let full = DimmSlot {
            label: "P0 CHANNEL A DIMM 0".into(),
            bytes: 64 << 30,
            rated_speed: Some(5600),
            speed: Some(4800),
            ..DimmSlot::default()
        };
        assert_eq!(
            slots,
            [full, DimmSlot { label: "P0 CHANNEL B DIMM 0".into(), ..<_>::default() }]
        );
    }

    proptest::proptest! {
        #[test]
        fn a_damaged_table_gives_no_more_slots_than_it_has_room_for(
            table in proptest::collection::vec(proptest::sample::select(vec![0, 1, 4, 16, 17, 40, 255]), 0..200)
        ) {
            assert!(from_table(&table).len() <= table.len() / 0x0e);
        }
    }
}
