//! TPC-H's tables, one `TABLE.csv` each, with no header.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use tpchgen::csv::{CustomerCsv, LineItemCsv, NationCsv, OrderCsv, PartCsv, PartSuppCsv, RegionCsv, SupplierCsv};
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};

pub fn write(scale: f64, directory: &Path) -> io::Result<()> {
    macro_rules! table {
        ($name:literal, $generator:ident, $csv:ident) => {
            write_rows(&directory.join(concat!($name, ".csv")), $generator::new(scale, 1, 1).iter().map($csv::new))
        };
    }
    table!("region", RegionGenerator, RegionCsv)?;
    table!("nation", NationGenerator, NationCsv)?;
    table!("part", PartGenerator, PartCsv)?;
    table!("supplier", SupplierGenerator, SupplierCsv)?;
    table!("partsupp", PartSuppGenerator, PartSuppCsv)?;
    table!("customer", CustomerGenerator, CustomerCsv)?;
    table!("orders", OrderGenerator, OrderCsv)?;
    table!("lineitem", LineItemGenerator, LineItemCsv)
}

fn write_rows(path: &Path, rows: impl Iterator<Item = impl Display>) -> io::Result<()> {
    let mut file = crate::create(path)?;
    for row in rows {
        writeln!(file, "{row}")?;
    }
    file.flush()
}
