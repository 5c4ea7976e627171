//! Turns a draft into a table: its columns' types, its schemas and its fingerprint.
//!
//! Invariant: no key has a column whose conversion rounds or cuts a value of its type.

use std::sync::Arc;

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::agreement::{Agreement, Offer, OfferedColumn};
use super::catalog::{Attribute, Catalog, Relation};
use super::column::StampKind;
use super::column::{Column, Conversion};
use super::draft::Draft;
use super::fingerprint::HashedFacts;
use super::table::{Output, Related, Route, RowFormat, Schema, Table, TableSource};
use super::{Outbox, Problems, needs, two_way};
use crate::config::{Config, Form, Format, Shape, TableName, Types, ident};
use crate::error::{Error, Kind, Result};
use crate::event::layout::Layout;
use crate::event::mask::Mask;
use crate::event::names;
use crate::event::row::Identity;
use crate::event::schema::{self, FieldSpec, TABLE_ATTRIBUTE};
use crate::event::wire::RowForm;

pub(super) struct Assembler<'a> {
    pub(super) config: &'a Config,
    pub(super) catalog: &'a Catalog,
}

impl Assembler<'_> {
    /// With a peer, notes what the draft offers, and gives it the form that both sides have.
    pub(super) fn agree(&self, draft: &mut Draft) {
        let config = self.config;
        if config.peer.is_none() {
            return;
        }
        let published = |column: &String| draft.published_name(column).to_owned();
        let offered = |attribute: &&Attribute| {
            let column = self.own_column(draft, attribute);
            OfferedColumn {
                name: published(&column.name),
                data_type: column.data_type,
                published: column.published,
                default: attribute.default.clone(),
                may_be_replacement: attribute.may_be_replacement,
            }
        };
        let offer = Arc::new(Offer {
            key: draft.key.iter().flatten().map(published).collect(),
            has_numbered_key: self.has_numbered_key(draft),
            columns: draft.published.iter().map(offered).collect(),
        });
        let label = config.published_name(draft.name).to_string();
        if let Some(terms) = Agreement::of(config).terms(config.side, &label, &offer) {
            draft.accept(terms);
        }
        draft.offer = Some(offer);
    }

    /// An application's own calls of a sequence leave no trace of the table that they are for. So
    /// any key of one integer may have such numbers, unless it is a header's.
    fn has_numbered_key(&self, draft: &Draft) -> bool {
        let is_in_key = |it: &&Attribute| draft.key.iter().flatten().any(|key| *key == it.name);
        let key = Vec::from_iter(draft.attributes.iter().filter(is_in_key));
        match (&key[..], draft.relation) {
            _ if key.iter().any(|it| it.is_numbered) => true,
            ([column], Some(relation)) if relation.is_beside_free_sequence => {
                let mut references = self.catalog.foreign_keys.iter();
                self.catalog.data_type(column).stamp == Some(StampKind::Integer)
                    && !references.any(|it| it.detail == relation.id && it.from == [&*column.name])
            }
            _ => false,
        }
    }

    /// Notes every problem of the draft. A table that lacks only privileges is still built.
    pub(super) fn table(&self, draft: &Draft, problems: &mut Problems) -> Option<Table> {
        let mut faults = draft.problems.clone();
        faults.extend(needs::check_method(self.catalog, draft).err());
        faults.extend(needs::check_storage(self.catalog, draft).err());
        faults.extend(self.lossy_key_columns(draft));
        let can_be_built = faults.is_empty();
        problems.add_all(draft, faults);
        problems.add_denials(draft, needs::missing_privileges(self.catalog, draft));
        if !can_be_built {
            return None;
        }
        let table = self.build(draft);
        table.map_err(|faults| problems.add_all(draft, faults)).ok()
    }

    fn lossy_key_columns(&self, draft: &Draft) -> Vec<Error> {
        let mut problems = Vec::new();
        // An outbox's rows are told apart by their id alone, which is text.
        if draft.entry.needs.is_outbox {
            return problems;
        }
        for field in draft.key_fields() {
            let column = self.column(draft, draft.published[field]);
            if let Some(loss) = column.published.loss {
                problems.push(Kind::Config.error(format!(
                    "column {} is in the key, and two keys could become one: {loss}; list the \
                     column in `as_text`, or choose another `key`",
                    ident(&column.name)
                )));
            }
        }
        problems
    }

    fn build(&self, draft: &Draft) -> Result<Table, Vec<Error>> {
        let table = self.with_row(draft, self.row_format(draft));
        let mut table = table.map_err(|fault| vec![fault])?;
        let dialect = self.catalog.dialect;
        let mut faults = Vec::from_iter(dialect.check(&table, self.catalog).err());
        faults.extend(two_way::problems(self.config, &table));
        if !faults.is_empty() {
            return Err(faults);
        }
        if draft.entry.needs.tracker {
            table.source.tracker = Some(dialect.tracker(&self.config.name, &table, self.catalog));
        }
        if draft.entry.needs.log {
            table.source.log_can_be_bypassed = dialect.log_can_be_bypassed(&table, self.catalog);
        }
        Ok(table)
    }

    /// The draft's table with these columns, unchecked.
    pub(super) fn with_row(&self, draft: &Draft, row: RowFormat) -> Result<Table> {
        let output = self.output(draft, &row)?;
        Ok(Table {
            name: draft.name.clone(),
            label: self.config.published_name(draft.name).to_string(),
            entry: draft.entry.clone(),
            related: Related::default(),
            document: None,
            offer: draft.offer.clone(),
            terms: draft.terms.clone(),
            row,
            source: self.source(draft, &output),
            output,
        })
    }

    fn source(&self, draft: &Draft, output: &Output) -> TableSource {
        let settings = draft.settings();
        let mut relation = draft.relation.cloned();
        if let Some(Relation { members, .. }) = &mut relation {
            members.retain(|it| !draft.published_apart.contains(&it.id));
        }
        let typed = |attribute| (attribute, self.catalog.data_type(attribute));

        let facts = HashedFacts {
            entry: draft.entry,
            schemas: [&output.key.text, &output.value.text],
            members: relation.as_ref().map_or(&[], |it| &it.members),
            attributes: draft.attributes.iter().map(typed).collect(),
            mask: self.mask(draft).map(|mask| mask.hex(b"fingerprint")),
        };
        let key = draft.key.as_deref().unwrap_or_default();
        TableSource {
            fingerprints: facts.fingerprints(),
            has_children_apart: !draft.published_apart.is_empty(),
            unique: relation.as_ref().is_some_and(|it| it.keeps_unique(key)),
            plain: draft.relation.is_some_and(Relation::is_traceable) && settings.filter.is_none(),
            tracker: None,
            log_can_be_bypassed: true,
            method_type: needs::method_type(self.catalog, draft).ok().flatten(),
            relation,
        }
    }

    /// `None` for a table that hashes no column.
    fn mask(&self, draft: &Draft) -> Option<Mask> {
        let key = self.config.mask_key.as_ref()?;
        (!draft.settings().hash.is_empty()).then(|| Mask::new(key.expose()))
    }

    fn column(&self, draft: &Draft, attribute: &Attribute) -> Column {
        let mut column = self.own_column(draft, attribute);
        let name = draft.published_name(&attribute.name);
        let Some(common) = draft.terms.as_ref().and_then(|it| it.common_type(name)) else {
            return column;
        };
        if let Some(data_type) = common.read_as {
            // A tracker's triggers keep a key in its own type.
            let is_key = draft.key.iter().flatten().any(|it| *it == attribute.name);
            if is_key && draft.entry.needs.tracker {
                return column;
            }
            column.data_type = data_type;
        }
        column.published = common.published;
        column
    }

    /// The column as its side would publish it alone.
    fn own_column(&self, draft: &Draft, attribute: &Attribute) -> Column {
        let name = &attribute.name;
        let settings = draft.settings();
        let is_outbox_text = draft.entry.needs.is_outbox && Outbox::AS_TEXT.contains(&&**name);
        let conversion = match self.mask(draft) {
            Some(mask) if settings.hash.contains(name) => Conversion::Hashed(mask),
            _ if is_outbox_text || settings.as_text.contains(name) => Conversion::Text,
            _ => self.typed(),
        };
        self.converted(attribute, conversion)
    }

    /// The column in a form that tells all of its values apart, and that is not for publishing.
    pub(super) fn exact_column(&self, draft: &Draft, attribute: &Attribute) -> Column {
        let mut column = self.own_column(draft, attribute);
        if column.is_hashed() {
            column = self.converted(attribute, self.typed());
        }
        match column.published.loss {
            Some(_) => self.converted(attribute, Conversion::Text),
            None => column,
        }
    }

    fn typed(&self) -> Conversion {
        Conversion::Typed {
            types: self.config.types,
            precision: self.config.time_precision,
            format: self.config.form.format,
        }
    }

    fn converted(&self, attribute: &Attribute, conversion: Conversion) -> Column {
        let data_type = self.catalog.data_type(attribute);
        let published = self.catalog.dialect.avro_type(&data_type, &conversion);
        Column {
            name: attribute.name.clone(),
            data_type,
            conversion,
            published,
        }
    }

    fn row_format(&self, draft: &Draft) -> RowFormat {
        let mut ignored = draft.settings().ignore.clone();
        // Each side stamps and computes these for itself, and that must not come back as a change.
        if self.config.peer.is_some() {
            ignored.extend(draft.settings().modified().cloned());
            let key = draft.key.as_deref().unwrap_or_default();
            let generated = draft.published.iter().filter(|it| it.generated);
            let names = generated.map(|it| &it.name);
            ignored.extend(names.filter(|name| !key.contains(name)).cloned());
        }
        let columns = draft.published.iter().map(|it| self.column(draft, it));
        let key = draft.key.as_ref().map(|key| draft.positions(key));
        let is_renamable = |field: &usize| {
            let name = draft.published_name(&draft.published[*field].name);
            draft.terms.iter().any(|it| it.is_no_replacement(name))
        };
        RowFormat {
            renamable: (0..draft.published.len()).filter(is_renamable).collect(),
            ignored: draft.positions(&ignored),
            ..RowFormat::new(
                columns.collect(),
                key.map_or(Identity::WholeRow, Identity::Columns),
            )
        }
    }

    fn output(&self, draft: &Draft, row: &RowFormat) -> Result<Output> {
        let config = self.config;
        let name = config.published_name(draft.name);
        let of_stream = draft.stream.map(|stream| stream.topic.clone());
        let chosen = of_stream.or(draft.settings().topic.clone());
        let topic = match chosen {
            Some(topic) => topic,
            None if draft.settings().is_private() => names::private_topic(&config.name, &name),
            None => names::topic(&config.name, &name),
        };
        let namespace = self.namespace(&name);
        let finish = |avro: Value, layout: fn(&str) -> Option<Layout>, suffix: &str| {
            let text = avro.to_string();
            let record = avro["name"].as_str().unwrap_or_default();
            let subject = match draft.stream {
                Some(_) => format!("{topic}-{namespace}.{record}"),
                None => format!("{topic}-{suffix}"),
            };
            let unreadable = "its Avro schema has a type that cannot be read back; use `as_text`";
            let layout = layout(&text).ok_or_else(|| Kind::Fatal.error(unreadable))?;
            Result::<_>::Ok(Schema {
                subject,
                hash: xxh3_64(text.as_bytes()),
                text,
                layout: Arc::new(layout),
            })
        };
        let [key, value] = self.avro_schemas(draft, row, &namespace);
        let key = finish(key, Layout::of_key, "key")?;
        let value = finish(value, Layout::of_row, "value")?;
        let in_key = |column: &String| key.layout.position(draft.published_name(column));
        let route = draft.route.as_ref().map(|(header, columns)| Route {
            header: header.clone(),
            key_fields: columns.iter().filter_map(in_key).collect(),
        });
        Ok(Output {
            rows: RowForm::new(config.form, value.layout.clone()),
            topic,
            key,
            value,
            stream: draft.stream.map(|stream| stream.partitions),
            route,
            movable: draft.movable,
        })
    }

    pub(super) fn namespace(&self, table: &TableName) -> String {
        let Config {
            name, namespace, ..
        } = self.config;
        names::namespace(namespace.as_ref().unwrap_or(name), table)
    }

    /// The Avro record of a row within a document.
    pub(super) fn record(&self, namespace: &str, row: &RowFormat) -> Value {
        let names = Vec::from_iter(row.columns.iter().map(|it| it.name.as_str()));
        let fields = field_specs(row, &names, self.config.types);
        schema::row(namespace, &fields, row.key_fields())
    }

    /// The key's and the value's.
    fn avro_schemas(&self, draft: &Draft, row: &RowFormat, namespace: &str) -> [Value; 2] {
        let Config { form, types, .. } = *self.config;
        let names = Vec::from_iter(row.columns.iter().map(|it| draft.published_name(&it.name)));
        let fields = field_specs(row, &names, types);
        let mut key = match &row.identity {
            Identity::Columns(key) => schema::key(namespace, key.iter().map(|&it| &fields[it])),
            Identity::WholeRow => schema::whole_row_key(namespace),
        };
        let mut value = schema::row(namespace, &fields, row.key_fields());
        if form.shape == Shape::Envelope {
            value = schema::envelope(namespace, value, self.catalog.dialect.source_block(types));
        }
        let label = self.config.published_name(draft.name).to_string();
        if form != Form::default() {
            value[TABLE_ATTRIBUTE] = label.as_str().into();
        }
        if form.format == Format::Json && draft.stream.is_some() {
            key[TABLE_ATTRIBUTE] = label.into();
        }
        [key, value]
    }
}

/// `names` are those under which the columns are published.
fn field_specs<'a>(row: &'a RowFormat, names: &[&'a str], types: Types) -> Vec<FieldSpec<'a>> {
    let spec = |(column, &name): (&'a Column, &&'a str)| {
        let counterpart = column.published.counterpart.as_ref();
        let sql_type = counterpart.unwrap_or(&column.data_type.declared);
        FieldSpec {
            name: field_name(name, names, types),
            column: name,
            avro: &column.published.schema,
            sql_type: (!column.is_hashed()).then(|| sql_type.clone()),
            hashed: column.is_hashed(),
        }
    };
    row.columns.iter().zip(names).map(spec).collect()
}

/// Debezium's consumers know its names, so with its types they are kept wherever they are distinct.
fn field_name(column: &str, columns: &[&str], types: Types) -> String {
    let plain = names::underscored(column);
    let is_namesake = |it: &&&str| names::underscored(it) == plain;
    let namesakes = columns.iter().filter(is_namesake);
    if plain == column || (types == Types::Debezium && namesakes.count() == 1) {
        plain
    } else {
        names::avro(column)
    }
}
