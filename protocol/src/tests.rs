//! Conversations with a connection whose session is a stand-in, checked message by message.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Int32Array, RecordBatch};
use async_trait::async_trait;
use freshet_types::copy::{CopyFormat, CopyOptions};
use freshet_types::{Context, Error, Field, Interrupt, Notices, Result, Type, Value, bail, batch_of, error};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::connection::Connection;
use crate::driver::Driver;
use crate::session::{
    Description, Flow, PushFormat, Response, ResultShape, RowSource, Rows, Session, TransactionStatus,
};
use crate::wire::Wire;

/// The tag and body of each message in `bytes`.
pub(crate) fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, length @ ..], rest) = bytes.split_first_chunk::<5>()?;
        let (body, rest) = rest.split_at_checked(u32::from_be_bytes(length) as usize - 4)?;
        bytes = rest;
        Some((tag, body))
    })
}

/// Gives three rows. A push query then waits for ever, or until it cancels itself.
struct Three {
    is_given: bool,
    flow: Flow,
    cancels: Option<Arc<Interrupt>>,
}

#[async_trait(?Send)]
impl RowSource for Three {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if !std::mem::replace(&mut self.is_given, true) {
            return batch_of(vec![Arc::new(Int32Array::from(vec![1, 2, 3]))], 3).map(Some);
        }
        if let Some(interrupt) = &self.cancels {
            interrupt.cancel(error!(QUERY_CANCELED, "canceled"));
        }
        if self.flow == Flow::Pull { Ok(None) } else { std::future::pending().await }
    }
}

#[derive(Default)]
struct StandIn {
    interrupt: Arc<Interrupt>,
    is_in_block: bool,
    transaction: u64,
    copied: u64,
    named: std::collections::HashMap<String, crate::Named<String>>,
}

fn fields() -> Arc<[Field]> {
    Arc::new([Field::new("n", Type::INT4)])
}

#[async_trait(?Send)]
impl Session for StandIn {
    type Statement = String;
    type Prepared = String;

    fn key(&self) -> (i32, i32) {
        (1, 2)
    }

    fn interrupt(&self) -> Arc<Interrupt> {
        self.interrupt.clone()
    }

    fn notices(&self) -> Notices {
        Notices::default()
    }

    fn context(&self) -> Context {
        Context::default()
    }

    fn changed_parameters(&mut self) -> Vec<(String, String)> {
        Vec::new()
    }

    fn application_name(&self) -> String {
        "psql".to_owned()
    }

    fn push_format(&self) -> PushFormat {
        PushFormat::Auto
    }

    fn status(&self) -> TransactionStatus {
        if self.is_in_block { TransactionStatus::InTransaction } else { TransactionStatus::Idle }
    }

    fn transaction_number(&self) -> u64 {
        self.transaction
    }

    fn parse<'a>(&mut self, sql: &'a str) -> Result<crate::Statements<'a, String>> {
        Ok(Box::new(sql.split_whitespace().map(|word| Ok(word.to_owned()))))
    }

    fn named(&mut self) -> &mut std::collections::HashMap<String, crate::Named<String>> {
        &mut self.named
    }

    fn prepare(&mut self, statement: String, _: &[Option<Type>]) -> Result<(String, Description)> {
        let has_rows = matches!(&*statement, "pull" | "push");
        let result = if has_rows { ResultShape::Rows(fields()) } else { ResultShape::NoRows };
        Ok((statement, Description { parameters: Vec::new(), result }))
    }

    async fn execute(&mut self, prepared: &Rc<String>, _: Vec<Value>, _: bool) -> Result<Response> {
        let rows = |flow, cancels| Rows {
            fields: fields(),
            source: Box::new(Three { is_given: false, flow, cancels }),
            flow,
            tag: "SELECT",
        };
        let name = "c".to_owned();
        Ok(match prepared.as_str() {
            "pull" => Response::Rows(rows(Flow::Pull, None)),
            "push" => Response::Rows(rows(Flow::EndlessPush, None)),
            "canceled" => Response::Rows(rows(Flow::EndlessPush, Some(self.interrupt()))),
            kind @ ("declare" | "hold") => Response::Declare {
                name,
                rows: rows(Flow::EndlessPush, None),
                is_binary: false,
                with_hold: kind == "hold",
            },
            "fetch" => Response::Fetch { name, count: Some(2), timeout: Some(Duration::ZERO), is_move: false },
            "copy" => Response::CopyIn { relation: name, fields: fields(), options: CopyOptions::new(CopyFormat::Csv) },
            tag @ ("BEGIN" | "COMMIT" | "ROLLBACK") => {
                self.is_in_block = tag == "BEGIN";
                self.transaction += u64::from(!self.is_in_block);
                Response::Done(tag.to_owned())
            }
            "panic" => panic!("on purpose"),
            _ => bail!(SYNTAX_ERROR, "syntax error"),
        })
    }

    async fn copy_rows(&mut self, rows: freshet_formats::CopiedRows) -> Result<()> {
        self.copied += rows.batch.num_rows() as u64;
        Ok(())
    }

    async fn copy_done(&mut self) -> Result<u64> {
        Ok(self.copied)
    }

    fn fail(&mut self, _: &Error) {}

    async fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn set_busy(&mut self, _: bool) {}
}

/// Sends messages, each written as its tag and body, and closes. Gives the answers' tags, with errors' codes.
async fn converse(driver: Driver, script: &[&str]) -> String {
    let (mut client, server) = tokio::io::duplex(1 << 16);
    for message in script.iter().chain(&["X"]) {
        let (tag, body) = message.as_bytes().split_at(1);
        client.write_all(&[tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat()).await.unwrap();
    }
    client.shutdown().await.unwrap();
    Connection::new(Wire::new(server), StandIn::default(), driver).run().await;
    let mut answer = Vec::new();
    client.read_to_end(&mut answer).await.unwrap();
    let show = |(tag, body): (u8, &[u8])| match tag {
        b'E' => format!("({})", String::from_utf8_lossy(&body[15..20])),
        _ => char::from(tag).to_string(),
    };
    messages(&answer).skip(2).map(show).collect()
}

const BIND: &str = "B\0\0\0\0\0\0\0\0";
const BIND_NAMED: &str = "Bp\0\0\0\0\0\0\0\0";
const EXECUTE: &str = "E\0\0\0\0\0";
const EXECUTE_TWO: &str = "Ep\0\0\0\0\x02";

#[tokio::test]
async fn each_exchange_gets_its_answers() {
    let cases: &[(&[&str], &str)] = &[
        (&["Q\0", "Qpull nonsense pull\0"], "IZTDDDC(42601)Z"),
        (&["Qpanic\0", "Qpull", "Qpull\0"], "(XX000)Z(08P01)ZTDDDCZ"),
        (&["P\0pull\0\0\0", "DS\0", BIND, "DP\0", EXECUTE, EXECUTE, "S"], "1tT2TDDDCCZ"),
        (&["P\0\0\0\0", BIND, "DP\0", EXECUTE, "S"], "12nIZ"),
        (&["P\0pull pull\0\0\0", BIND, "Qpull\0", "S", BIND, "S"], "(42601)Z(26000)Z"),
        (&["P\0pull\0\0\0", BIND_NAMED, EXECUTE_TWO, "S", EXECUTE_TWO, "S"], "12DDsZ(34000)Z"),
        (&["QBEGIN\0", "P\0push\0\0\0", BIND_NAMED, EXECUTE_TWO, "S", EXECUTE_TWO, "S"], "CZ12DDsZDsZ"),
        (&["QBEGIN declare fetch fetch fetch COMMIT fetch\0"], "CCTDDCTDCTCC(34000)Z"),
        (&["QBEGIN hold COMMIT\0", "Qnonsense\0", "Qfetch\0"], "CCCZ(42601)ZTDDCZ"),
        (&["QBEGIN hold ROLLBACK fetch\0"], "CCC(34000)Z"),
        (&["Qcanceled\0", "Qpull\0"], "Hdddd(57014)ZTDDDCZ"),
        (&["P\0push\0\0\0", BIND, EXECUTE, "S"], "12DDD(08006)"),
        (&["P\0copy\0\0\0", BIND, EXECUTE, "S", "d1\n2", "c", "S"], "12GCZ"),
        (&["Qcopy\0", "dx\n", "c", "d1\n", "c", "Qcopy\0", "fno\0"], "G(22P02)ZG(57014)Z"),
        (&["P\0pull\0\0\x01", "S", "B\0\0", "S", "D", "S", "E\0", "S"], "(08P01)Z(08P01)Z(08P01)Z(08P01)Z"),
        (&["?"], "(08P01)"),
    ];
    for (script, expected) in cases {
        assert_eq!(converse(Driver::Other, script).await, *expected, "{script:?}");
    }
    assert_eq!(converse(Driver::Jdbc, &["P\0push\0\0\0", BIND, EXECUTE, "S"]).await, "12(0A000)Z");
}
