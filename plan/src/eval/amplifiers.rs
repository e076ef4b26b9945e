//! The parts of an expression that can give a narrow row a wide value, which may be gone again in the result.

use freshet_types::{Type, Value};

use crate::tree::Expr;

const MOST_AMPLIFIERS: usize = 4;

/// A literal of more than this, once it is a part of each row's value, makes a large batch.
const WIDE_LITERAL_BYTES: usize = 1 << 10;

fn may_be_wide(part: &Expr) -> bool {
    match part {
        Expr::Literal(value, _) => value.as_str().is_some_and(|text| text.len() > WIDE_LITERAL_BYTES),
        Expr::Call { function, .. } => ["repeat", "lpad", "rpad", "array_fill"].contains(&function.name),
        _ => false,
    }
}

fn amplifies(part: &Expr) -> bool {
    let Expr::Call { args, .. } = part else { return false };
    !part.is_constant() && (may_be_wide(part) || args.iter().any(|arg| arg.is_constant() && arg.any(may_be_wide)))
}

/// The first few, each as an expression that is NULL for the rows that would not reach it.
pub(super) fn within(expr: &Expr) -> Vec<Expr> {
    let mut search = Search::default();
    if expr.any(may_be_wide) {
        search.operands(expr);
    }
    search.found
}

#[derive(Default)]
struct Search {
    /// A row for which one of these is true does not reach the part in hand.
    exits: Vec<Expr>,
    found: Vec<Expr>,
}

impl Search {
    fn part(&mut self, part: &Expr) {
        if self.found.len() == MOST_AMPLIFIERS {
            return;
        }
        if amplifies(part) {
            let branches: Vec<_> = self.exits.iter().map(|exit| (exit.clone(), Expr::null(part.ty()))).collect();
            let part = part.clone();
            self.found.push(if branches.is_empty() {
                part
            } else {
                Expr::Case { branches, otherwise: Box::new(part) }
            });
        }
        self.operands(part);
    }

    fn in_turn(&mut self, operands: &[Expr], exit: fn(Expr) -> Expr) {
        for operand in operands {
            self.part(operand);
            self.exits.push(exit(operand.clone()));
        }
    }

    fn operands(&mut self, expr: &Expr) {
        let outer = self.exits.len();
        match expr {
            Expr::And(terms) => self.in_turn(terms, |term| !term),
            Expr::Or(terms) => self.in_turn(terms, |term| term),
            Expr::Coalesce(args) => self.in_turn(args, |arg| !arg.null_test()),
            Expr::Case { branches, otherwise } => {
                for (condition, result) in branches {
                    self.part(condition);
                    let no = Expr::Literal(Value::Bool(false), Type::BOOL);
                    self.exits.push(!Expr::Coalesce(vec![condition.clone(), no]));
                    self.part(result);
                    self.exits.pop();
                    self.exits.push(condition.clone());
                }
                self.part(otherwise);
            }
            _ => expr.for_each_operand(|operand| self.part(operand)),
        }
        self.exits.truncate(outer);
    }
}
