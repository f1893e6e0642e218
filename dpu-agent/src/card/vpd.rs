//! PCI vital product data: tagged blocks, one of which holds two-letter keywords.

use rackqual_shared::wire::{Name, clip};

const NAME_TAG: u8 = 0x82;
const READ_ONLY_TAG: u8 = 0x90;

#[derive(Debug, Default, PartialEq)]
pub struct Product {
    pub name: Option<Name>,
    pub serial: Option<Name>,
    pub part_number: Option<Name>,
}

/// Keeps what came before any damage.
pub fn parse(mut bytes: &[u8]) -> Product {
    let mut product = Product::default();
    while let [tag @ 0x80..=0xff, low, high, rest @ ..] = bytes
        && let Some((mut body, next)) =
            rest.split_at_checked(u16::from_le_bytes([*low, *high]).into())
    {
        if *tag == NAME_TAG {
            product.name = text(body);
        }
        while *tag == READ_ONLY_TAG
            && let [first, second, length, rest @ ..] = body
            && let Some((value, next)) = rest.split_at_checked((*length).into())
        {
            match &[*first, *second] {
                b"SN" => product.serial = text(value),
                b"PN" => product.part_number = text(value),
                _ => {}
            }
            body = next;
        }
        bytes = next;
    }
    product
}

fn text(bytes: &[u8]) -> Option<Name> {
    let text: Name = clip(String::from_utf8_lossy(bytes).trim_matches([' ', '\0']));
    (!text.is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_cut_anywhere_gives_no_false_serial() {
        let data = b"\x82\x03\x00BF3\x90\x0c\x00PN\x01pSN\x05MT12 \x78";
        assert_eq!(parse(data).serial.unwrap(), "MT12");
        for length in 0..data.len() - 1 {
            assert_eq!(parse(&data[..length]).serial, None);
        }
        assert_eq!(parse(&[0xff; 64]), Product::default());
    }
}
