//! Keeps a row that is far too large, or text that is not UTF-8, from ending a read. Pure.
//!
//! Invariant: the server never sends the large values of a row that no event could hold, and
//! whoever reads the row finds a [`Withheld`] mark in it. Every other row arrives as the query
//! selected it.

use xxhash_rust::xxh3::xxh3_64;

use super::encoding::{Encoding, stored_bytes};
use super::sql::{each_item, list, text_form};
use super::values::codec::{array_items, take_value};
use super::values::row::Withheld;
use super::values::types::{Fetch, Mapping, PgType};
use crate::db::catalogs::relation_is;
use crate::plan::Table;

/// Below this a row is always fetched, and the diff goes by the exact size of its event.
const LEAST_BUDGET: usize = 6 << 20;
/// An array or an `hstore` shrinks in Avro by less than this. A hashed value gets the same room.
const SHRINKAGE: usize = 8;

pub(super) struct RowGuard {
    values: Vec<Guarded>,
    /// The query's columns are stored ones, so naming one twice costs nothing.
    is_stored: bool,
    encoding: Encoding,
    budget: usize,
}

/// One of the query's columns.
struct Guarded {
    pg_type: PgType,
    fetch: Fetch,
    alias: String,
    is_key: bool,
    /// The value comes as `bytea`, and must be UTF-8.
    is_checked: bool,
    /// For a value that can be large: what its size is divided by, to count against the budget.
    divisor: Option<usize>,
}

impl RowGuard {
    /// For a query that selects these fields, and perhaps more. `None` if they need no guard.
    pub(super) fn new(
        table: &Table,
        fields: &[usize],
        encoding: Encoding,
        max_bytes: usize,
    ) -> Option<Self> {
        let values = fields.iter().enumerate().map(|(place, field)| {
            let column = &table.row.columns[*field];
            let pg_type = PgType::of(&column.data_type);
            let fetch = Mapping::new(&pg_type, &column.conversion).fetch;
            let shrinks = fetch.is_array()
                || pg_type.name == "hstore"
                || table.output.value.layout.fields[*field].hashed;
            Guarded {
                alias: format!("c{place}"),
                is_key: table.key_fields().contains(field),
                is_checked: encoding != Encoding::Trusted && fetch.is_text(),
                divisor: pg_type
                    .can_be_large()
                    .then_some(if shrinks { SHRINKAGE } else { 1 }),
                pg_type,
                fetch,
            }
        });
        let is_stored = relation_is(table, |relation| relation.is_stored());
        let guard = Self {
            values: values.collect(),
            is_stored,
            encoding,
            budget: max_bytes.max(LEAST_BUDGET),
        };
        guard.if_needed()
    }

    /// Whether [`Self::for_inline_values`] would save the server any work.
    pub(super) fn measures_stored_values(&self) -> bool {
        self.is_stored && self.large().any(Guarded::is_as_stored)
    }

    /// For a table with nothing in TOAST: a row fits a page, and decompresses to 2 MB at most.
    pub(super) fn for_inline_values(mut self) -> Option<Self> {
        for value in self.values.iter_mut().filter(|value| value.is_as_stored()) {
            value.divisor = None;
        }
        self.if_needed()
    }

    fn if_needed(self) -> Option<Self> {
        let is_guarded = |value: &Guarded| value.is_checked || value.divisor.is_some();
        self.values.iter().any(is_guarded).then_some(self)
    }

    /// `has_extra` says that the query selects one more column after the fields.
    pub(super) fn wrap(&self, query: &str, has_extra: bool) -> String {
        let columns = |select: &dyn Fn(&Guarded) -> String| {
            let extra = has_extra.then(|| "extra".to_owned());
            list(self.values.iter().map(select).chain(extra))
        };
        let names = columns(&|value| value.alias.clone());
        // OFFSET 0 keeps the planner from computing a column once for each place that names it.
        let from = |query: &str, once: bool| {
            let offset = if once { " OFFSET 0" } else { "" };
            format!("({query}{offset}) t ({names})")
        };

        let measurable = columns(&|value| value.measurable(self.encoding));
        let inner = from(query, self.encoding != Encoding::Trusted);
        let query = format!("SELECT {measurable} FROM {inner}");
        if self.large().next().is_none() {
            return query;
        }
        let term = |value: &Guarded| format!(" + coalesce({}, 0)", value.size());
        let total: String = self.large().map(term).collect();
        let is_computed = !self.is_stored || !self.large().all(Guarded::is_as_stored);
        let fits = format!("0::int8{total} <= {} AS fits", self.budget);
        let query = format!("SELECT *, {fits} FROM {}", from(&query, is_computed));

        let verdict = list(self.large().map(Guarded::size_and_digest));
        let sent = columns(&|value| value.unless_withheld(self.budget));
        format!(
            "SELECT CASE WHEN NOT fits THEN array_to_string(ARRAY[{verdict}], ',') END, {sent} \
             FROM {}",
            from(&query, true)
        )
    }

    /// A row of the wrapped query as one of the query itself. `None` if it is malformed.
    #[inline]
    pub(super) fn unwrap<'r>(
        &self,
        mut row: &'r [u8],
        buffer: &'r mut Vec<u8>,
    ) -> Option<&'r [u8]> {
        let verdict = if self.large().next().is_some() {
            take_value(&mut row).ok()?
        } else {
            None
        };
        match verdict {
            Some(verdict) => self.refuse_withheld(row, verdict, buffer),
            None if self.encoding == Encoding::Trusted => Some(row),
            None => self.refuse_invalid(row, buffer),
        }
    }

    /// Refuses the largest of the withheld values, and any in the key. The others stay NULL.
    fn refuse_withheld<'r>(
        &self,
        row: &[u8],
        verdict: &[u8],
        buffer: &'r mut Vec<u8>,
    ) -> Option<&'r [u8]> {
        let mut entries = str::from_utf8(verdict).ok()?.split(',');
        let mut rest = row;
        let mut withheld = Vec::new();
        for value in &self.values {
            let entry = value.divisor.and_then(|_| entries.next());
            let size = entry.and_then(|entry| entry.split_once(' ')?.0.parse::<u64>().ok());
            let is_null = take_value(&mut rest).ok()?.is_none();
            withheld.push(if is_null { size } else { None });
        }
        let largest = withheld.iter().copied().max()?;
        let digest = xxh3_64(verdict).to_be_bytes();
        self.rewrite(row, buffer, |place, raw, out| match withheld[place] {
            Some(size) if Some(size) == largest || self.values[place].is_key => {
                Withheld::TooLarge.put(out, &digest);
                true
            }
            _ => self.values[place].put_if_invalid(out, raw),
        })
    }

    fn refuse_invalid<'r>(&self, row: &'r [u8], buffer: &'r mut Vec<u8>) -> Option<&'r [u8]> {
        let mut rest = row;
        let is_valid = |value: &Guarded| take_value(&mut rest).is_ok_and(|raw| value.is_valid(raw));
        if self.values.iter().all(is_valid) {
            return Some(row);
        }
        self.rewrite(row, buffer, |place, raw, out| {
            self.values[place].put_if_invalid(out, raw)
        })
    }

    /// Copies a row, except the values for which `replace` says that it has written something else.
    fn rewrite<'r>(
        &self,
        mut row: &[u8],
        out: &'r mut Vec<u8>,
        replace: impl Fn(usize, Option<&[u8]>, &mut Vec<u8>) -> bool,
    ) -> Option<&'r [u8]> {
        out.clear();
        for place in 0..self.values.len() {
            let start = row;
            if !replace(place, take_value(&mut row).ok()?, out) {
                out.extend_from_slice(&start[..start.len() - row.len()]);
            }
        }
        out.extend_from_slice(row);
        Some(out)
    }

    fn large(&self) -> impl Iterator<Item = &Guarded> {
        self.values.iter().filter(|value| value.divisor.is_some())
    }
}

impl Guarded {
    /// As a `text` or a `bytea` that is sent in the same bytes, wherever it is checked or measured.
    fn measurable(&self, encoding: Encoding) -> String {
        let alias = &self.alias;
        let fetch = &self.fetch;
        // A cast would take the padding off.
        let text = |value: &str| {
            if fetch.item_cast() == Some("bpchar") {
                text_form(value)
            } else {
                value.to_owned()
            }
        };
        match (fetch.is_array(), self.is_checked) {
            (true, true) => {
                let items = each_item(alias, "bytea", |item| encoding.as_utf_8(&text(item)));
                format!("array_send({items})")
            }
            (true, false) => format!("array_send({alias})"),
            (false, true) => encoding.as_utf_8(&text(alias)),
            (false, false) if self.divisor.is_none() => alias.clone(),
            (false, false) if fetch.item_cast() == Some("varbit") => {
                format!("varbit_send({alias})")
            }
            (false, false) => text(alias),
        }
    }

    /// Whether the value's header has its size, so that it is neither fetched nor decompressed.
    fn is_as_stored(&self) -> bool {
        !self.is_checked
            && matches!(self.pg_type.scalar(), Some("text" | "varchar" | "bytea"))
            && matches!(self.fetch, Fetch::Cast(_))
    }

    fn size(&self) -> String {
        match self.divisor {
            Some(divisor @ 2..) => format!("octet_length({}) / {divisor}", self.alias),
            _ => format!("octet_length({})", self.alias),
        }
    }

    /// The digest tells one version of a withheld value from the next.
    fn size_and_digest(&self) -> String {
        let fetch = &self.fetch;
        let is_text = fetch.is_text() && !fetch.is_array() && !self.is_checked;
        let bytes = if is_text {
            stored_bytes(&self.alias)
        } else {
            self.alias.clone()
        };
        let size = self.size();
        format!("concat({size}, ' ', encode(sha256({bytes}), 'hex'))")
    }

    /// A key is sent if it can be, so that the row is named and not taken for deleted.
    fn unless_withheld(&self, budget: usize) -> String {
        let alias = &self.alias;
        match self.divisor {
            None => alias.clone(),
            Some(_) if self.is_key => {
                format!("CASE WHEN {} <= {budget} THEN {alias} END", self.size())
            }
            Some(_) => format!("CASE WHEN fits THEN {alias} END"),
        }
    }

    fn is_valid(&self, raw: Option<&[u8]>) -> bool {
        match raw {
            None => true,
            Some(_) if !self.is_checked => true,
            Some(array) if self.fetch.is_array() => {
                array_items(array).all(|item| str::from_utf8(item).is_ok())
            }
            Some(text) => str::from_utf8(text).is_ok(),
        }
    }

    fn put_if_invalid(&self, out: &mut Vec<u8>, raw: Option<&[u8]>) -> bool {
        let is_invalid = !self.is_valid(raw);
        if is_invalid {
            Withheld::NotUtf8.put(out, &xxh3_64(raw.unwrap_or_default()).to_be_bytes());
        }
        is_invalid
    }
}
