//! Compares two versions of a row without the columns whose change alone is no event. Pure.

use super::avro::take_long;
use super::layout::Layout;

/// A document's field whose rows have such columns, at any depth.
#[derive(Debug)]
pub(crate) struct IgnoredWithin {
    pub(crate) field: usize,
    pub(crate) layout: Layout,
    pub(crate) ignored: Vec<usize>,
    pub(crate) within: Vec<IgnoredWithin>,
}

#[inline]
pub(crate) fn are_alike(
    layout: &Layout,
    (ignored, within): (&[usize], &[IgnoredWithin]),
    images: [&[u8]; 2],
) -> bool {
    let [before, after] = images;
    if before == after {
        return true;
    }
    if ignored.is_empty() && within.is_empty() {
        return false;
    }
    let mut fields = layout.cells(before).zip(layout.cells(after)).enumerate();
    fields.all(|(field, (old, new))| {
        let nested = || {
            let nested = within.iter().find(|it| it.field == field)?;
            nested.are_alike(layout.fields[field].is_list(), [old.value?, new.value?])
        };
        old == new || ignored.contains(&field) || nested() == Some(true)
    })
}

impl IgnoredWithin {
    /// For two values of the field.
    fn are_alike(&self, is_list: bool, [mut old, mut new]: [&[u8]; 2]) -> Option<bool> {
        let [count, new_count] = match is_list {
            true => [take_long(&mut old)?, take_long(&mut new)?],
            false => [1, 1],
        };
        if count != new_count {
            return Some(false);
        }
        for _ in 0..count {
            let rows = [self.layout.take(&mut old)?, self.layout.take(&mut new)?];
            if !are_alike(&self.layout, (&self.ignored, &self.within), rows) {
                return Some(false);
            }
        }
        Some(true)
    }
}
