//! A schema from a seed: tables, unique constraints and references. Pure.
//!
//! Every name that a message can hold begins with the schema's, `s<seed>`, so a message tells its seed.

use fastrand::Rng;

use super::values::Family;

const ACTIONS: [&str; 7] = [
    "NO ACTION",
    "NO ACTION",
    "RESTRICT",
    "CASCADE",
    "CASCADE",
    "SET NULL",
    "SET DEFAULT",
];
const DEFERRALS: [&str; 2] = [" DEFERRABLE", " DEFERRABLE INITIALLY DEFERRED"];

pub struct Column {
    pub name: String,
    pub family: Family,
    pub not_null: bool,
    sql_type: &'static str,
    default: Option<String>,
}

pub struct Unique {
    pub columns: Vec<usize>,
    deferral: &'static str,
}

pub struct Reference {
    pub from: Vec<usize>,
    pub header: usize,
    pub to: Vec<usize>,
    /// All that follows the header's columns.
    options: String,
}

#[derive(Default)]
pub struct Table {
    /// With its schema.
    pub name: String,
    pub columns: Vec<Column>,
    /// The primary key comes first.
    pub uniques: Vec<Unique>,
    pub references: Vec<Reference>,
}

pub struct Schema {
    pub name: String,
    pub tables: Vec<Table>,
}

pub struct Constraint {
    pub name: String,
    pub table: String,
    pub is_foreign_key: bool,
    /// Without actions and deferral.
    definition: String,
    options: String,
}

impl Constraint {
    /// What `apply` advises. Nothing can refer to a deferrable unique constraint, so what does is dropped.
    pub fn make_deferrable(&self) -> String {
        format!(
            "{} ALTER TABLE {} ADD CONSTRAINT {} {} DEFERRABLE;",
            self.drop(),
            self.table,
            self.name,
            self.definition
        )
    }

    pub fn is_primary_key(&self) -> bool {
        self.definition.starts_with("PRIMARY KEY")
    }

    pub fn drop(&self) -> String {
        format!(
            "ALTER TABLE {} DROP CONSTRAINT IF EXISTS {} CASCADE;",
            self.table, self.name
        )
    }
}

impl Table {
    pub fn key(&self) -> &[usize] {
        &self.uniques[0].columns
    }

    pub fn names(&self, columns: &[usize]) -> String {
        columns
            .iter()
            .map(|&column| self.columns[column].name.as_str())
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn add_column(
        &mut self,
        prefix: &str,
        family: Family,
        not_null: bool,
        random: &mut Rng,
    ) -> usize {
        let name = format!("{prefix}{}", self.columns.len());
        self.columns.push(Column {
            name,
            family,
            not_null,
            sql_type: family.some_type(random),
            default: None,
        });
        self.columns.len() - 1
    }

    fn add_unique(&mut self, random: &mut Rng) {
        let mut columns =
            vec![self.add_column("u", Family::random(random), random.u8(..3) > 0, random)];
        match random.u8(..8) {
            0 => columns.push(self.key()[0]),
            1 => columns.push(self.add_column("u", Family::random(random), random.bool(), random)),
            _ => {}
        }
        let deferral = if random.u8(..8) == 0 {
            DEFERRALS[random.usize(..2)]
        } else {
            ""
        };
        self.uniques.push(Unique { columns, deferral });
    }
}

impl Schema {
    pub fn random(seed: u64, random: &mut Rng) -> Self {
        let mut schema = Self {
            name: format!("s{seed}"),
            tables: Vec::new(),
        };
        let count = random.usize(2..=5);
        (0..count).for_each(|_| schema.add_table(random));
        for detail in 0..count {
            let needs_one = detail > 0 && schema.tables[detail].references.is_empty();
            for _ in 0..usize::from(needs_one) + usize::from(random.u8(..3) == 0) {
                let header = if detail > 0 && random.u8(..4) > 0 {
                    random.usize(..detail)
                } else {
                    random.usize(..count)
                };
                schema.add_plain_reference(detail, header, random);
            }
        }
        schema
    }

    fn add_table(&mut self, random: &mut Rng) {
        let index = self.tables.len();
        self.tables.push(Table {
            name: format!("{}.t{index}", self.name),
            ..Table::default()
        });
        let mut key = Vec::new();
        if index > 0 && random.u8(..4) == 0 {
            key = self.add_reference(index, random.usize(..index), true, random);
        }
        let own = if key.is_empty() {
            1 + usize::from(random.u8(..5) == 0)
        } else {
            usize::from(random.u8(..4) > 0)
        };
        let table = &mut self.tables[index];
        key.extend((0..own).map(|_| table.add_column("k", Family::random(random), true, random)));
        table.uniques.push(Unique {
            columns: key,
            deferral: "",
        });
        (0..[0, 1, 1, 1, 2][random.usize(..5)]).for_each(|_| table.add_unique(random));
        table.add_column("v", Family::Integer, false, random);
    }

    /// One outside the detail's key. Only a reference to an earlier table is NOT NULL, so that first rows can be written.
    fn add_plain_reference(&mut self, detail: usize, header: usize, random: &mut Rng) {
        let columns = self.add_reference(
            detail,
            header,
            header < detail && random.u8(..3) == 0,
            random,
        );
        let is_new =
            |unique: &Unique| !columns.iter().all(|column| unique.columns.contains(column));
        let table = &mut self.tables[detail];
        if random.u8(..10) == 0 && table.uniques.iter().all(is_new) {
            table.uniques.push(Unique {
                columns,
                deferral: "",
            });
        }
    }

    /// Returns the detail's columns.
    fn add_reference(
        &mut self,
        detail: usize,
        header: usize,
        not_null: bool,
        random: &mut Rng,
    ) -> Vec<usize> {
        let immediate: Vec<_> = self.tables[header]
            .uniques
            .iter()
            .filter(|unique| unique.deferral.is_empty())
            .collect();
        let to = immediate[random.usize(..immediate.len())].columns.clone();
        let families: Vec<_> = to
            .iter()
            .map(|&column| self.tables[header].columns[column].family)
            .collect();
        let table = &mut self.tables[detail];
        let mut from = Vec::new();
        for (place, &family) in families.iter().enumerate() {
            // A composite reference may share a column with the key or with another reference, as a tenant's id does.
            let may_share = place == 0 && families.len() > 1 && random.u8(..3) == 0;
            let shared = table
                .columns
                .iter()
                .position(|column| may_share && column.family == family);
            from.push(shared.unwrap_or_else(|| table.add_column("r", family, not_null, random)));
        }
        let [on_delete, on_update] = [(); 2].map(|()| ACTIONS[random.usize(..ACTIONS.len())]);
        if [on_delete, on_update].contains(&"SET DEFAULT") && random.u8(..4) > 0 {
            for (&column, family) in from.iter().zip(families) {
                table.columns[column].default = Some(family.some_value(random));
            }
        }
        let matching = if from.len() > 1 && not_null && random.bool() {
            " MATCH FULL"
        } else {
            ""
        };
        let deferral = if random.u8(..5) == 0 {
            DEFERRALS[random.usize(..2)]
        } else {
            ""
        };
        let options = format!("{matching} ON DELETE {on_delete} ON UPDATE {on_update}{deferral}");
        table.references.push(Reference {
            from: from.clone(),
            header,
            to,
            options,
        });
        from
    }

    /// Unique constraints come before the foreign keys that need them.
    pub fn constraints(&self) -> Vec<Constraint> {
        let mut constraints = Vec::new();
        for table in &self.tables {
            let prefix = table.name.replace('.', "_");
            constraints.extend(table.uniques.iter().enumerate().map(|(number, unique)| {
                Constraint {
                    name: format!("{prefix}_unique{number}"),
                    table: table.name.clone(),
                    is_foreign_key: false,
                    definition: format!(
                        "{} ({})",
                        ["PRIMARY KEY", "UNIQUE"][number.min(1)],
                        table.names(&unique.columns)
                    ),
                    options: unique.deferral.to_owned(),
                }
            }));
            constraints.extend(
                table
                    .references
                    .iter()
                    .enumerate()
                    .map(|(number, reference)| {
                        let header = &self.tables[reference.header];
                        let (from, to) =
                            (table.names(&reference.from), header.names(&reference.to));
                        Constraint {
                            name: format!("{prefix}_reference{number}"),
                            table: table.name.clone(),
                            is_foreign_key: true,
                            definition: format!(
                                "FOREIGN KEY ({from}) REFERENCES {} ({to})",
                                header.name
                            ),
                            options: reference.options.clone(),
                        }
                    }),
            );
        }
        constraints.sort_by_key(|constraint| constraint.is_foreign_key);
        constraints
    }

    pub fn ddl(&self) -> String {
        let mut ddl = format!("CREATE SCHEMA {};\n", self.name);
        for table in &self.tables {
            let columns = table.columns.iter().map(
                |Column {
                     name,
                     sql_type,
                     not_null,
                     default,
                     ..
                 }| {
                    let default = default
                        .as_ref()
                        .map(|value| format!(" DEFAULT '{value}'"))
                        .unwrap_or_default();
                    format!(
                        "{name} {sql_type}{}{default}",
                        if *not_null { " NOT NULL" } else { "" }
                    )
                },
            );
            ddl += &format!(
                "CREATE TABLE {} ({});\n",
                table.name,
                columns.collect::<Vec<_>>().join(", ")
            );
        }
        for Constraint {
            name,
            table,
            definition,
            options,
            ..
        } in self.constraints()
        {
            ddl += &format!("ALTER TABLE {table} ADD CONSTRAINT {name} {definition}{options};\n");
        }
        ddl
    }

    /// The first table and those that can share a stream of several partitions with it, if any can.
    pub fn routable(&self) -> Vec<&Table> {
        let header = &self.tables[0];
        let is_routable = |table: &&Table| {
            let is_usable = |&column: &usize| {
                table.columns[column].not_null && table.columns[column].family.is_exact()
            };
            let mut to_key = table
                .references
                .iter()
                .filter(|to| to.header == 0 && to.to == header.key());
            to_key.any(|reference| reference.from.iter().all(is_usable))
        };
        let details: Vec<_> = self.tables[1..].iter().filter(is_routable).collect();
        if details.is_empty() {
            details
        } else {
            [vec![header], details].concat()
        }
    }
}
