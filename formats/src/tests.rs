//! Files as people save them, each read whole and in pieces of every size.

use std::sync::Arc;

use freshet_types::copy::{CopyFormat, CopyHeader, CopyOptions};
use freshet_types::{Context, Field, Notices, Result, Type, Value, text};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::CopyReader;

const FORMATS: [CopyFormat; 4] = [CopyFormat::Text, CopyFormat::Csv, CopyFormat::Binary, CopyFormat::JsonLines];

fn fields(types: &[Type]) -> Arc<[Field]> {
    types.iter().zip(["n", "t", "u", "v"]).map(|(&ty, name)| Field::new(name, ty)).collect()
}

fn csv() -> CopyOptions {
    CopyOptions::new(CopyFormat::Csv)
}

fn with_header() -> CopyOptions {
    CopyOptions { header: CopyHeader::Present, ..csv() }
}

fn encoded(name: &str) -> CopyOptions {
    CopyOptions { encoding: Some(name.to_owned()), ..csv() }
}

/// The rows, and the notices.
fn read_in(size: usize, types: &[Type], options: &CopyOptions, data: &[u8]) -> Result<(Vec<Vec<Value>>, Vec<String>)> {
    let notices = Notices::default();
    let mut reader = CopyReader::new("s".into(), fields(types), options.clone(), Context::default(), notices.clone())?;
    data.chunks(size).try_for_each(|piece| reader.push(piece))?;
    reader.finish()?;
    let mut rows = Vec::new();
    while let Some(super::CopiedRows { batch, .. }) = reader.next_batch() {
        let row = |row| batch.columns().iter().map(|column| Value::at(column, row)).collect();
        rows.extend((0..batch.num_rows()).map(row));
    }
    Ok((rows, notices.take().iter().map(|notice| notice.report.message.clone()).collect()))
}

/// The rows and notices, or the error, as one line.
fn read(types: &[Type], options: &CopyOptions, data: &[u8]) -> String {
    let whole = read_in(data.len().max(1), types, options, data);
    for size in 1..data.len() {
        let pieces = read_in(size, types, options, data);
        assert_eq!(pieces.as_ref().ok(), whole.as_ref().ok(), "{} in pieces of {size}", data.escape_ascii());
    }
    let show = |(value, &ty): (&Value, &Type)| match value {
        Value::Null => "∅".to_owned(),
        _ => text::format(ty, value, &Context::default()),
    };
    match whole {
        Ok((rows, notices)) => {
            let rows = rows.iter().map(|row| row.iter().zip(types).map(show).collect::<Vec<_>>().join("|"));
            rows.chain(notices).collect::<Vec<_>>().join(" / ")
        }
        Err(error) => format!("{:?} {error} {}", error.state, error.hint.as_deref().unwrap_or_default()),
    }
}

#[test]
fn plain_meanings_are_read() {
    let text = CopyOptions::new(CopyFormat::Text);
    let json = CopyOptions::new(CopyFormat::JsonLines);
    let cases: &[(CopyOptions, &[u8], &str)] = &[
        (csv(), b"\xef\xbb\xbf1,a\r\n\n  \r2,b", "1|a / 2|b"),
        (csv(), b" 1 ,\"a,\"\"\nb\"\n,\"\"\n\"3\",x\"y\"z", "1|a,\"\nb / ∅| / 3|xyz"),
        (csv(), b"1,\n\\.\n", "1|∅"),
        (CopyOptions { escape: b'\\', ..csv() }, br#"1,"a\"b\\c\d""#, r#"1|a"b\c\d"#),
        (CopyOptions { force_null: vec![0], force_not_null: vec![1], ..csv() }, b"\"\",\n", "∅|"),
        (with_header(), b"sep=,\n\nn,t\n1,a\n", "1|a"),
        (with_header(), b"T,N\na,1\n", "1|a / the columns were matched by name to the header on line 1"),
        (with_header(), b"n,t\n,\n1,a\n", "1|a / 1 row has only separators, starting on line 2: passed over"),
        (
            with_header(),
            b"n,t\n1,a\n\xef\xbb\xbfn,t\n2,b",
            "1|a / 2|b / 1 line repeats the header, starting on line 3: passed over",
        ),
        (encoded("latin1"), b"1,\xe9\x80", "1|é\u{80}"),
        (encoded("Windows-1252"), b"1,\xe9\x80", "1|é€"),
        (encoded("SJIS"), b"1,\x83\x5c", "1|ソ"),
        (encoded("UTF-16"), b"\xfe\xff\x001\0,\0\xe9\0\n", "1|é"),
        (text.clone(), b"\\N\ta\\tb\\\\\\303\\xa9\\\n\\\xc3\xa9\n2\t\\\\N\n\\.\n", "∅|a\tb\\é\né / 2|\\N"),
        (text, b"1\t\n", "1|"),
        (json, b"{\"t\": \"a\\n\", \"N\": 1}\r\n\n{\"t\": [1]}", "1|a\n / ∅|[1]"),
    ];
    for (options, data, expected) in cases {
        assert_eq!(read(&[Type::INT4, Type::TEXT], options, data), *expected);
    }
    assert_eq!(read(&[Type::TEXT], &csv(), b"a\n\nb\n"), "a / ∅ / b");
}

#[test]
fn doubts_and_errors_name_the_line_and_the_cause() {
    let json = CopyOptions::new(CopyFormat::JsonLines);
    let cases: &[(CopyOptions, &[u8], &[&str])] = &[
        (csv(), b"1,\"a\r\nb\",\n\nx,b,", &["22P02", "line 4, column n"]),
        (csv(), b"1,5;a;2024-01-01\n", &["line 1", "DELIMITER ';'"]),
        (csv(), b"sep=;\n1;a;\n", &["line 1", "DELIMITER ';'"]),
        (csv(), b"id,name,day\n", &["add the HEADER"]),
        (csv(), b"Sales of 2024\nn,t,u\n", &["line 1", "title"]),
        (with_header(), b"Sales\nn,t,u\n", &["line 2", "title"]),
        (with_header(), b"1,a,\n2,b,\n", &["line 1 looks like a row"]),
        (CopyOptions { has_column_list: true, ..with_header() }, b"u,t,n\n", &["another order"]),
        (with_header(), b"t,n,day\n", &["22P04", "another order"]),
        (with_header(), b"n,t,u\n1,a,\nt,n,u\nb,2,\n", &["1|a|∅ / 2|b|∅"]),
        (with_header(), b"n;t;u\n1,5;a,b;\n", &["22P04", "line 1", "DELIMITER ';'"]),
        (csv(), b"1,a,1712345678\n", &["Unix time, in seconds"]),
        (CopyOptions::new(CopyFormat::Text), b"1\tC:\\Users\t\\N\n", &["backslash"]),
        (CopyOptions::new(CopyFormat::Text), b"1\tC:\\\t\\N\n", &["22P04", "backslash"]),
        (json.clone(), b"{\"u\":1712345678901}", &["milliseconds", "to_timestamp"]),
        (json.clone(), b"{\"n\":12.0}", &["no decimal point"]),
        (csv(), b"NA,a,\n", &["NULL 'NA'"]),
        (csv(), b"1,a,31/12/2024\n", &["column u", "DateStyle = 'ISO, DMY'"]),
        (csv(), b"\"1,5\",a,\n", &["decimal comma"]),
        (csv(), b"1,a,\n,,,,\n", &["22P04", "line 2", "only separators"]),
        (csv(), b"1,a,\n,,\n", &["1 row has only separators"]),
        (csv(), b"1,5\" pipe,\n2,6\" pipe,\n", &["22P04", "line 1, column t", "QUOTE"]),
        (csv(), b"1,a,\n2,\"b,\n3,c,\n", &["unterminated", "line 2"]),
        (csv(), b"1,a,\n2,\xe9,\n", &["22021", "line 2", "ENCODING"]),
        (csv(), b"1\0,\0a\0", &["22021", "UTF16"]),
        (encoded("LATIN1"), b"\xef\xbb\xbf1,a,\n", &["byte-order mark"]),
        (csv(), b"\\.\n1,a,\n", &["not loaded"]),
        (CopyOptions { ignore_errors: true, ..csv() }, b"x,a,\n1,b,y\n2,c,\n", &["2|c|∅ / 2 rows were skipped"]),
        (json.clone(), b"{\"n\":1,\"z\":2}", &["ignored: \"z\""]),
        (json, b"{\"n\":1}\n[1]", &["22P02", "line 2"]),
    ];
    for (options, data, expected) in cases {
        let outcome = read(&[Type::INT4, Type::TEXT, Type::DATE], options, data);
        assert!(expected.iter().all(|part| outcome.contains(part)), "{}: {outcome}", data.escape_ascii());
    }
}

#[test]
fn any_bytes_give_one_outcome_however_they_are_cut() {
    let mut random = StdRng::seed_from_u64(1);
    let parts = ["a", "1", ",", "\t", "\"", "\\", "\n", "\r", ".", "N", "é", "x", "{\"t\":", "}", "\u{feff}", "\0"];
    for round in 0..4000 {
        let mut options = CopyOptions::new(FORMATS[round % 4]);
        options.escape = if random.random() { b'"' } else { b'\\' };
        let mut data = if round % 4 == 2 { [super::BINARY_SIGNATURE, &[0; 9], &[2]].concat() } else { Vec::new() };
        for _ in 0..random.random_range(0..12) {
            data.extend(parts[random.random_range(0..parts.len())].bytes());
        }
        read(&[Type::TEXT; 2][..random.random_range(1..3)], &options, &data);
    }
}

#[test]
fn stretches_of_plain_records_read_as_they_do_one_by_one() {
    let mut random = StdRng::seed_from_u64(2);
    let odd = [
        "",
        "\\N",
        "\\Nx",
        "\"a,b\"",
        "\"",
        "a\\tb",
        "n",
        "t",
        "x",
        ",",
        "\t",
        "\r",
        "\n",
        "\r\n",
        "\\.",
        "-",
        "é",
        "99999999999",
    ];
    for round in 0..3000 {
        let mut options = [CopyOptions::new(CopyFormat::Text), csv(), with_header()][round % 3].clone();
        (options.ignore_errors, options.force_not_null) = (random.random(), vec![1; random.random_range(0..2)]);
        let (delimiter, ending) = (char::from(options.delimiter), ["\n", "\r\n"][random.random_range(0..2)]);
        let mut data = if round % 3 == 2 {
            format!("{}{ending}", ["n,t", "t,n"][random.random_range(0..2)])
        } else {
            String::new()
        };
        for _ in 0..random.random_range(0..30) {
            let [a, b] = [(); 2].map(|()| match random.random_range(0..12) {
                0 => odd[random.random_range(0..odd.len())].to_owned(),
                digits => (random.random::<i32>() >> (2 * digits)).to_string(),
            });
            data += &format!("{a}{delimiter}{b}{ending}");
        }
        // In pieces of one byte there is never more than a record to cut.
        let [whole, singly] =
            [usize::MAX, 1].map(|size| read_in(size, &[Type::INT4, Type::TEXT], &options, data.as_bytes()));
        assert_eq!(whole, singly, "{data:?}");
    }
}
