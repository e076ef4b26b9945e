//! How sqlparser reads the rewritten tokens: PostgreSQL's precedence, and what may start an expression.
//!
//! Syntax that stands for a function, such as `trim(LEADING ...)`, comes out as a call. What goes before one operand
//! (a prefix operator, `ANY`, `ARRAY` before a subquery, `SYMMETRIC`) comes out as `Expr::Prefixed`.

use std::any::TypeId;
use std::cell::Cell;

use freshet_types::Result;
use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    ObjectName, Value, helpers::attached_token::AttachedToken,
};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::keyword::{is_bare_function, is_reserved, is_reserved_except_for_functions};
use super::rewrite::SHIELD;
use super::{Cursor, token};

type Parsed<T> = std::result::Result<T, ParserError>;

/// A little more than the rewriter lets through in brackets, so that this limit meets only nested CASE.
const MAX_RECURSION: usize = 1_200;

/// These fit between the levels of [`PostgreSqlDialect`], which gives those of the keywords.
const COMPARISON: u8 = 50;
const LIKE: u8 = 60;
const ESCAPE: u8 = 65;
const OTHER: u8 = 70;
const SUM: u8 = 80;
const PRODUCT: u8 = 90;
const POWER: u8 = 100;
const SIGN: u8 = 130;

#[derive(Debug)]
struct Grammar {
    /// How many more operands may be read. sqlparser backtracks, which on some mistakes takes exponential time.
    fuel: Cell<usize>,
    /// sqlparser can read `a JOIN b JOIN c ON x ON y`, but would then also nest what follows a NATURAL JOIN.
    has_natural_join: bool,
}

/// Runs `read` over `tokens`, which were rewritten from those of `origin`. Also gives the first token left unread.
pub(super) fn parse<T>(
    origin: Cursor,
    tokens: Vec<TokenWithSpan>,
    read: impl FnOnce(&mut Parser) -> Parsed<T>,
) -> Result<(T, Option<Span>)> {
    let has_natural_join = tokens.iter().any(|token| token::word(&token.token) == Some("natural"));
    let grammar = Grammar { fuel: Cell::new(8 * tokens.len() + 10_000), has_natural_join };
    let mut parser = Parser::new(&grammar).with_recursion_limit(MAX_RECURSION).with_tokens_with_locations(tokens);
    match read(&mut parser) {
        Ok(tree) => {
            Ok((tree, Some(parser.peek_token_ref()).filter(|next| next.token != Token::EOF).map(|next| next.span)))
        }
        Err(ParserError::RecursionLimitExceeded) => Err(token::too_complex()),
        Err(ParserError::ParserError(message) | ParserError::TokenizerError(message)) => {
            Err(origin.error_at(message.rsplit_once(", Column: ").and_then(|(_, position)| position.parse().ok())))
        }
    }
}

fn operator_precedence(operator: &str) -> u8 {
    match operator {
        "is distinct from" | "is not distinct from" => PostgreSqlDialect {}.prec_value(Precedence::Is),
        "=" | "<" | ">" | "<=" | ">=" | "<>" => COMPARISON,
        "like" | "not like" | "ilike" | "not ilike" | "similar to" | "not similar to" => LIKE,
        "escape" => ESCAPE,
        "+" | "-" => SUM,
        "*" | "/" | "%" => PRODUCT,
        "^" => POWER,
        "at time zone" => PostgreSqlDialect {}.prec_value(Precedence::AtTz),
        "::" => PostgreSqlDialect {}.prec_value(Precedence::DoubleColon),
        _ => OTHER,
    }
}

impl Dialect for Grammar {
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        PostgreSqlDialect {}.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        PostgreSqlDialect {}.is_identifier_part(character)
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_left_associative_joins_without_parens(&self) -> bool {
        self.has_natural_join
    }

    fn supports_insert_table_alias(&self) -> bool {
        true
    }

    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        *keyword == Keyword::NoKeyword || !token::word(&parser.get_current_token().token).is_some_and(is_reserved)
    }

    fn is_table_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        !matches!(keyword, Keyword::SET | Keyword::GLOBAL) && self.is_column_alias(keyword, parser)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        PostgreSqlDialect {}.prec_value(precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Parsed<u8>> {
        let keyword = |ahead| match &parser.peek_nth_token_ref(ahead).token {
            Token::Word(word) => word.keyword,
            _ => Keyword::NoKeyword,
        };
        Some(Ok(match &parser.peek_token_ref().token {
            Token::CustomBinaryOperator(operator) => operator_precedence(operator),
            Token::Eq => COMPARISON,
            Token::Mul => PRODUCT,
            Token::Word(word) => match word.keyword {
                Keyword::OR => self.prec_value(Precedence::Or),
                Keyword::AND => self.prec_value(Precedence::And),
                Keyword::IS => self.prec_value(Precedence::Is),
                Keyword::IN | Keyword::BETWEEN => LIKE,
                Keyword::NOT if matches!(keyword(1), Keyword::IN | Keyword::BETWEEN) => LIKE,
                _ => 0,
            },
            _ => 0,
        }))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed<Expr>> {
        // Comparisons do not associate.
        let is_chained = precedence == COMPARISON
            && match left {
                Expr::BinaryOp { right, .. } if matches!(**right, Expr::Prefixed { .. }) => false,
                Expr::BinaryOp { op: BinaryOperator::Custom(operator), .. } => {
                    operator_precedence(operator) == COMPARISON
                }
                Expr::BinaryOp { op, .. } => *op == BinaryOperator::Eq,
                _ => false,
            };
        if is_chained {
            return Some(unexpected(parser));
        }
        None
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed<Expr>> {
        let Some(fuel) = self.fuel.get().checked_sub(1) else { return Some(Err(ParserError::RecursionLimitExceeded)) };
        self.fuel.set(fuel);
        Some(operand(parser))
    }
}

fn unexpected<T>(parser: &Parser) -> Parsed<T> {
    parser.expected_ref("something else", parser.peek_token_ref())
}

fn eat(parser: &mut Parser, word: &str) -> bool {
    let matches = token::word(&parser.peek_token_ref().token) == Some(word);
    if matches {
        parser.advance_token();
    }
    matches
}

fn after(parser: &mut Parser, word: &str) -> Parsed<Expr> {
    if eat(parser, word) { parser.parse_expr() } else { unexpected(parser) }
}

fn prefixed(prefix: &str, span: Span, value: Expr) -> Expr {
    Expr::Prefixed { prefix: Ident::with_span(span, prefix), value: Box::new(value) }
}

fn call(name: &str, span: Span, args: Vec<Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::with_span(span, name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn operand(parser: &mut Parser) -> Parsed<Expr> {
    let TokenWithSpan { token, span } = parser.next_token();
    let value = match token {
        Token::Number(digits, _) => Value::Number(digits, false),
        Token::SingleQuotedString(text) => Value::SingleQuotedString(text),
        Token::Placeholder(name) => Value::Placeholder(name),
        Token::LParen => return parenthesized(parser),
        Token::CustomBinaryOperator(operator) if operator == SHIELD => return operand(parser),
        Token::CustomBinaryOperator(operator) if operator == "any" || operator == "all" => {
            parser.expect_token(&Token::LParen)?;
            return Ok(prefixed(&operator, span, parenthesized(parser)?));
        }
        Token::CustomBinaryOperator(operator) if operator == "symmetric" => {
            return Ok(prefixed(&operator, span, parser.parse_subexpr(LIKE)?));
        }
        Token::CustomBinaryOperator(operator) if matches!(operator_precedence(&operator), SUM | OTHER) => {
            let precedence = if operator_precedence(&operator) == SUM { SIGN } else { OTHER };
            return Ok(prefixed(operator.trim_start(), span, parser.parse_subexpr(precedence)?));
        }
        Token::Word(word) if word.keyword != Keyword::NoKeyword && is_reserved(&word.value) => {
            return reserved(parser, &word.value, span);
        }
        Token::Word(word) => return named(parser, word.into_ident(span)),
        _ => {
            parser.prev_token();
            return unexpected(parser);
        }
    };
    Ok(Expr::Value(value.with_span(span)))
}

fn reserved(parser: &mut Parser, word: &str, span: Span) -> Parsed<Expr> {
    let is_call = parser.peek_token_ref().token == Token::LParen;
    match word {
        "null" => Ok(Expr::Value(Value::Null.with_span(span))),
        "true" | "false" => Ok(Expr::Value(Value::Boolean(word == "true").with_span(span))),
        "default" => Ok(Expr::Value(Value::Placeholder(word.to_owned()).with_span(span))),
        "not" => parser.parse_not(),
        "case" => parser.parse_case_expr(),
        "array" if parser.consume_token(&Token::LBracket) => parser.parse_array_expr(true),
        "array" if is_call => Ok(prefixed(word, span, subquery(parser)?)),
        "cast" if is_call => named(parser, Ident::with_span(span, word)),
        _ if is_call && (is_bare_function(word) || is_reserved_except_for_functions(word)) => {
            named(parser, Ident::with_span(span, word))
        }
        _ if is_bare_function(word) => Ok(call(word, span, Vec::new())),
        _ => {
            parser.prev_token();
            unexpected(parser)
        }
    }
}

fn subquery(parser: &mut Parser) -> Parsed<Expr> {
    parser.expect_token(&Token::LParen)?;
    let query = parser.parse_query()?;
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Subquery(query))
}

/// What follows a `(`: a subquery, a row or an expression.
fn parenthesized(parser: &mut Parser) -> Parsed<Expr> {
    use Keyword::{EXCEPT, INTERSECT, LIMIT, OFFSET, ORDER, SELECT, UNION, VALUES, WITH};
    let start = parser.index();
    if parser.consume_token(&Token::RParen) {
        return Ok(Expr::Tuple(Vec::new()));
    }
    let is_values = parser.peek_keyword(VALUES) && parser.peek_nth_token_ref(1).token == Token::LParen;
    if !is_values && parser.peek_one_of_keywords(&[SELECT, WITH]).is_none() {
        let mut items = parser.parse_comma_separated(Parser::parse_expr)?;
        // `((SELECT 1) UNION ...)` shows itself to be a query only now.
        if !matches!(items[..], [Expr::Subquery(_)])
            || parser.peek_one_of_keywords(&[UNION, INTERSECT, EXCEPT, ORDER, LIMIT, OFFSET]).is_none()
        {
            parser.expect_token(&Token::RParen)?;
            return Ok(match items.pop() {
                Some(query @ Expr::Subquery(_)) if items.is_empty() => query,
                Some(only) if items.is_empty() => Expr::Nested(Box::new(only)),
                last => Expr::Tuple(items.into_iter().chain(last).collect()),
            });
        }
    }
    while parser.index() >= start {
        parser.prev_token();
    }
    subquery(parser)
}

/// A column, `table.*` or a call, from its first name on.
fn named(parser: &mut Parser, first: Ident) -> Parsed<Expr> {
    let mut parts = vec![first];
    while parser.consume_token(&Token::Period) {
        match parser.peek_token_ref().token {
            Token::Mul => {
                return Ok(Expr::QualifiedWildcard(ObjectName::from(parts), AttachedToken(parser.next_token())));
            }
            Token::Word(_) => parts.push(parser.parse_identifier()?),
            _ => return unexpected(parser),
        }
    }
    if parser.peek_token_ref().token != Token::LParen {
        return Ok(if parts.len() == 1 { Expr::Identifier(parts.remove(0)) } else { Expr::CompoundIdentifier(parts) });
    }
    if let [Ident { value, quote_style: None, span }] = &parts[..]
        && let Some(special) = special_call(parser, value, *span)?
    {
        return Ok(special);
    }
    parser.parse_function(ObjectName::from(parts))
}

/// The functions that have words between their arguments.
fn special_call(parser: &mut Parser, name: &str, span: Span) -> Parsed<Option<Expr>> {
    let arguments: fn(&mut Parser, &mut &str) -> Parsed<Vec<Expr>> = match name {
        "exists" => return Ok(Some(prefixed(name, span, subquery(parser)?))),
        "cast" | "try_cast" => |parser, _| Ok(vec![parser.parse_expr()?, after(parser, "as")?]),
        "extract" => |parser, _| {
            let field = parser.parse_identifier()?;
            Ok(vec![Expr::Value(Value::SingleQuotedString(field.value).with_span(field.span)), after(parser, "from")?])
        },
        "position" => |parser, _| {
            let part = parser.parse_subexpr(LIKE)?;
            Ok(vec![after(parser, "in")?, part])
        },
        "substring" | "overlay" => substring_arguments,
        "trim" => trim_arguments,
        _ => return Ok(None),
    };
    let mut name = name;
    parser.expect_token(&Token::LParen)?;
    let args = arguments(parser, &mut name)?;
    parser.expect_token(&Token::RParen)?;
    Ok(Some(call(name, span, args)))
}

fn substring_arguments(parser: &mut Parser, name: &mut &str) -> Parsed<Vec<Expr>> {
    let mut args = parser.parse_comma_separated(Parser::parse_expr)?;
    if args.len() > 1 {
        return Ok(args);
    }
    if *name == "overlay" {
        args.push(after(parser, "placing")?);
    }
    let mut optional = |word| if eat(parser, word) { parser.parse_expr().map(Some) } else { Ok(None) };
    let (from, length) = (optional("from")?, optional("for")?);
    let from = if from.is_some() { from } else { optional("from")? };
    let start = || Expr::value(Value::Number("1".to_owned(), false));
    args.extend(from.or_else(|| length.is_some().then(start)));
    args.extend(length);
    if args.len() == 1 && eat(parser, "similar") {
        args.push(parser.parse_subexpr(ESCAPE)?);
        parser.expect_token(&Token::CustomBinaryOperator("escape".to_owned()))?;
        args.push(parser.parse_expr()?);
    }
    Ok(args)
}

fn trim_arguments(parser: &mut Parser, name: &mut &str) -> Parsed<Vec<Expr>> {
    let sides = [("leading", "ltrim"), ("trailing", "rtrim"), ("both", "btrim")];
    *name = sides.into_iter().find(|(side, _)| eat(parser, side)).map_or("btrim", |(_, function)| function);
    eat(parser, "from");
    let mut args = parser.parse_comma_separated(Parser::parse_expr)?;
    if eat(parser, "from") {
        args.insert(0, parser.parse_expr()?);
    }
    Ok(args)
}
