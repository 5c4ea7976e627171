//! `header__change_mask`, as Qlik Replicate defines it. Pure.
//!
//! Bit `n` stands for the change table's column `n`, counting from 0 and with the headers. Byte 0
//! has bits 0 to 7, with bit 0 as its lowest.

use crate::event::layout::Layout;
use crate::event::original::may_have_originals;

pub(super) struct Masks {
    /// Each field's bit.
    bits: Vec<usize>,
    pub(super) of_insert: Vec<u8>,
    /// The key's columns; without a key, all.
    pub(super) of_delete: Vec<u8>,
    pub(super) of_old_row: Vec<u8>,
}

impl Masks {
    /// `bits` has the place of each of the row's fields among the change table's columns.
    pub(super) fn new(row: &Layout, bits: Vec<usize>) -> Self {
        let clear = vec![0; bits.iter().max().map_or(0, |last| last / 8 + 1)];
        let (mut of_insert, mut of_delete) = (clear.clone(), clear.clone());
        let is_keyless = row.is_keyless();
        for (field, &bit) in row.fields.iter().zip(&bits) {
            set(&mut of_insert, bit);
            if is_keyless || !field.nullable {
                set(&mut of_delete, bit);
            }
        }
        Self {
            bits,
            of_insert,
            of_delete,
            of_old_row: clear,
        }
    }

    /// Cells hold the true values too, so a change that the published values hide has its bit.
    #[inline]
    pub(super) fn write_of_update(&self, mask: &mut Vec<u8>, row: &Layout, images: [&[u8]; 2]) {
        mask.clone_from(&self.of_old_row);
        if images.into_iter().any(may_have_originals) {
            self.set_differing(mask, images.map(|image| row.cells(image)));
        } else {
            self.set_differing(mask, images.map(|image| row.values(image)));
        }
    }

    #[inline]
    fn set_differing(&self, mask: &mut [u8], [before, after]: [impl Iterator<Item: PartialEq>; 2]) {
        for ((old, new), &bit) in before.zip(after).zip(&self.bits) {
            if old != new {
                set(mask, bit);
            }
        }
    }
}

#[inline]
fn set(mask: &mut [u8], bit: usize) {
    mask[bit / 8] |= 1 << (bit % 8);
}
