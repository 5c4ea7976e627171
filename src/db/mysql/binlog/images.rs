//! Table maps and row events, cut into the bytes of each column. Pure.
//!
//! Invariant: what cannot be cut exactly gives `None`, and never a guess. The driver's own decoder
//! would build every value of every row, and knows none of MariaDB's types.

/// The unread rest of an event.
#[derive(Clone, Copy)]
pub(super) struct Bytes<'a>(pub(super) &'a [u8]);

impl<'a> Bytes<'a> {
    pub(super) fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(taken)
    }

    pub(super) fn number(&mut self, width: usize) -> Option<usize> {
        little_endian(self.take(width)?).try_into().ok()
    }

    fn packed(&mut self) -> Option<usize> {
        match self.number(1)? {
            small @ ..=250 => Some(small),
            252 => self.number(2),
            253 => self.number(3),
            254 => self.number(8),
            _ => None,
        }
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        let length = self.number(1)?;
        let name = self.take(length)?;
        self.take(1).map(|_| name)
    }

    fn bitmap(&mut self, bits: usize) -> Option<Bitmap<'a>> {
        self.take(bits.div_ceil(8)).map(Bitmap)
    }
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
    bytes.iter().rev().fold(0, append)
}

pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
    bytes.iter().fold(0, append)
}

#[derive(Clone, Copy)]
struct Bitmap<'a>(&'a [u8]);

impl Bitmap<'_> {
    fn has(self, bit: usize) -> bool {
        let byte = self.0.get(bit / 8);
        byte.is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
    }
}

/// How the log stores a column's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stored {
    Integer(usize),
    Float,
    Double,
    Decimal {
        digits: usize,
        scale: usize,
    },
    Bit(usize),
    Year,
    Date,
    /// Each with its number of decimal places.
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    /// The number that stands for an `enum`'s or a `set`'s labels.
    Labels(usize),
    /// Text or bytes, after a length of so many bytes.
    String(usize),
    Json,
    /// The same, in a form that we only step over.
    Opaque(usize),
}

/// The bytes of so many decimal digits.
pub(super) fn decimal_bytes(digits: usize) -> usize {
    digits / 9 * 4 + [0, 1, 1, 2, 2, 3, 3, 4, 4][digits % 9]
}

impl Stored {
    /// The times of MariaDB 5.3 are left out, since the log does not give their widths.
    fn parse(code: u8, details: &mut Bytes) -> Option<Self> {
        let prefix = |longest: usize| if longest > 255 { 2 } else { 1 };
        Some(match code {
            1 => Self::Integer(1),
            2 => Self::Integer(2),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            4 => details.take(1).map(|_| Self::Float)?,
            5 => details.take(1).map(|_| Self::Double)?,
            13 => Self::Year,
            10 | 14 => Self::Date,
            15 => Self::String(prefix(details.number(2)?)),
            16 => Self::Bit(details.number(1)?.min(1) + details.number(1)?),
            17 => Self::Timestamp(details.number(1)?),
            18 => Self::DateTime(details.number(1)?),
            19 => Self::Time(details.number(1)?),
            // MySQL's hidden column for an index on an array.
            20 => {
                let width = match details.number(1)? {
                    15 => 3,
                    246 => 2,
                    17..=19 => 1,
                    _ => 0,
                };
                details.take(width).map(|_| Self::Opaque(4))?
            }
            // MariaDB's compressed blob and varchar.
            140 => Self::Opaque(details.number(1)?),
            141 => Self::Opaque(prefix(details.number(2)?)),
            242 | 255 => Self::Opaque(details.number(1)?),
            245 => details.take(1).map(|_| Self::Json)?,
            246 => Self::Decimal {
                digits: details.number(1)?,
                scale: details.number(1)?,
            },
            252 => Self::String(details.number(1)?),
            254 => match (details.number(1)?, details.number(1)?) {
                (247 | 248, width) => Self::Labels(width),
                // Two bits of the real type's code hold the top of the length.
                (real, low) => Self::String(prefix((!real & 0x30) << 4 | low)),
            },
            _ => return None,
        })
    }

    fn take<'a>(self, row: &mut Bytes<'a>) -> Option<&'a [u8]> {
        let width = match self {
            Self::Integer(width) | Self::Bit(width) | Self::Labels(width) => width,
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal { digits, scale } => {
                decimal_bytes(digits.checked_sub(scale)?) + decimal_bytes(scale)
            }
            Self::Year => 1,
            Self::Date => 3,
            Self::Time(places) => 3 + places.div_ceil(2),
            Self::DateTime(places) => 5 + places.div_ceil(2),
            Self::Timestamp(places) => 4 + places.div_ceil(2),
            Self::String(prefix) | Self::Opaque(prefix) => row.number(prefix)?,
            Self::Json => row.number(4)?,
        };
        row.take(width)
    }
}

/// Says which table the row events with its number are of.
pub(super) struct TableMap<'a> {
    pub(super) number: usize,
    pub(super) schema: &'a [u8],
    pub(super) table: &'a [u8],
    rest: Bytes<'a>,
}

/// The number with which a table map or a row event begins.
pub(super) fn table_number(event: &[u8]) -> Option<usize> {
    Bytes(event).number(6)
}

impl<'a> TableMap<'a> {
    pub(super) fn parse(event: &'a [u8]) -> Option<Self> {
        let mut rest = Bytes(event.get(8..)?);
        Some(Self {
            number: table_number(event)?,
            schema: rest.name()?,
            table: rest.name()?,
            rest,
        })
    }

    pub(super) fn columns(&self) -> Option<Vec<Stored>> {
        let mut rest = self.rest;
        let count = rest.packed()?;
        let codes = rest.take(count)?;
        let length = rest.packed()?;
        let mut details = Bytes(rest.take(length)?);
        let columns = codes.iter().map(|code| Stored::parse(*code, &mut details));
        let columns = columns.collect::<Option<_>>()?;
        details.0.is_empty().then_some(columns)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Write {
    Insert,
    Update,
    /// An update that may give only the changed parts of its documents.
    PartialUpdate,
    Delete,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cell<'a> {
    /// `binlog_row_image` has left the column out.
    Absent,
    Null,
    Value(&'a [u8]),
}

/// A row before and after a write. The image that the write lacks is empty.
#[derive(Default)]
pub(super) struct Images<'a> {
    pub(super) before: Vec<Cell<'a>>,
    pub(super) after: Vec<Cell<'a>>,
}

/// Hands each row of an event to `visit`. MySQL's events have a header that MariaDB's lack.
pub(super) fn each_row<'a>(
    event: &'a [u8],
    write: Write,
    has_header: bool,
    columns: &[Stored],
    mut visit: impl FnMut(&Images<'a>),
) -> Option<()> {
    let mut rest = Bytes(event.get(8..)?);
    if has_header {
        let length = rest.number(2)?;
        rest.take(length.checked_sub(2)?)?;
    }
    if rest.packed()? != columns.len() {
        return None;
    }
    let first = rest.bitmap(columns.len())?;
    let second = match write {
        Write::Update | Write::PartialUpdate => rest.bitmap(columns.len())?,
        Write::Insert | Write::Delete => first,
    };
    let mut images = Images::default();
    while !rest.0.is_empty() {
        let unread = rest.0.len();
        if write != Write::Insert {
            cut(&mut rest, columns, first, &mut images.before)?;
        }
        if write == Write::PartialUpdate && rest.packed()? & 1 == 1 {
            rest.bitmap(columns.iter().filter(|it| **it == Stored::Json).count())?;
        }
        if write != Write::Delete {
            cut(&mut rest, columns, second, &mut images.after)?;
        }
        if rest.0.len() == unread {
            return None;
        }
        visit(&images);
    }
    // An insert of nothing but defaults can have no bytes at all.
    (!images.before.is_empty() || !images.after.is_empty()).then_some(())
}

fn cut<'a>(
    rest: &mut Bytes<'a>,
    columns: &[Stored],
    present: Bitmap,
    cells: &mut Vec<Cell<'a>>,
) -> Option<()> {
    let nulls = rest.bitmap((0..columns.len()).filter(|it| present.has(*it)).count())?;
    cells.clear();
    let mut place_in_image = 0;
    for (place, column) in columns.iter().enumerate() {
        if !present.has(place) {
            cells.push(Cell::Absent);
            continue;
        }
        cells.push(if nulls.has(place_in_image) {
            Cell::Null
        } else {
            Cell::Value(column.take(rest)?)
        });
        place_in_image += 1;
    }
    Some(())
}
