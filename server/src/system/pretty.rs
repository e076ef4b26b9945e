//! Takes from a stored expression, in which every operator has its parentheses, those that PostgreSQL's pretty form
//! leaves out. Where in doubt they stay, so the meaning never changes.

/// Deeper than this, the text is left as it is.
const MAX_DEPTH: usize = 200;

/// The outermost operator of some text, from the loosest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Or,
    And,
    Not,
    Other,
    Sum,
    Product,
    Atom,
}

enum Piece<'a> {
    /// A run of text with no space or parenthesis outside quotes.
    Word(&'a str),
    Space,
    Group(Vec<Piece<'a>>),
}

pub(super) fn pretty(text: &str) -> String {
    let mut rest = text;
    let Some(pieces) = parse(&mut rest, 0).filter(|_| rest.is_empty()) else { return text.to_owned() };
    let mut out = String::new();
    print(&pieces, &mut out);
    out
}

/// Reads up to the end, or to a `)` that it did not open.
fn parse<'a>(rest: &mut &'a str, depth: usize) -> Option<Vec<Piece<'a>>> {
    let mut pieces = Vec::new();
    while !rest.is_empty() && !rest.starts_with(')') {
        if let Some(after) = rest.strip_prefix(' ') {
            *rest = after;
            pieces.push(Piece::Space);
        } else if let Some(after) = rest.strip_prefix('(') {
            *rest = Some(after).filter(|_| depth < MAX_DEPTH)?;
            pieces.push(Piece::Group(parse(rest, depth + 1)?));
            *rest = rest.strip_prefix(')')?;
        } else {
            let mut quote = None;
            let end = rest.find(|c| {
                quote = if quote == Some(c) { None } else { quote.or(matches!(c, '\'' | '"').then_some(c)) };
                quote.is_none() && matches!(c, ' ' | '(' | ')')
            });
            let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
            *rest = after;
            pieces.push(Piece::Word(word));
        }
    }
    Some(pieces)
}

fn level(pieces: &[Piece]) -> Level {
    let of_piece = |(place, piece): (usize, &Piece)| match piece {
        Piece::Word("OR") => Level::Or,
        Piece::Word("AND") => Level::And,
        Piece::Word("NOT") if place == 0 => Level::Not,
        Piece::Word("+" | "-") if place > 0 => Level::Sum,
        Piece::Word("*" | "/" | "%") => Level::Product,
        Piece::Word("IS" | "IN" | "CASE") => Level::Other,
        Piece::Word(word) if word.bytes().all(|byte| b"+-*/<>=~!@#%^&|?".contains(&byte)) => Level::Other,
        _ => Level::Atom,
    };
    pieces.iter().enumerate().map(of_piece).min().unwrap_or(Level::Atom)
}

fn print(pieces: &[Piece], out: &mut String) {
    let outer = level(pieces);
    for (place, piece) in pieces.iter().enumerate() {
        match piece {
            Piece::Word(word) => out.push_str(word),
            Piece::Space => out.push(' '),
            Piece::Group(inside) => {
                let (before, after) = pieces.split_at(place);
                let is_kept = match (before, after.get(1), level(inside)) {
                    // The arguments of a call, a type's modifier, or what is subscripted.
                    ([.., Piece::Word(_)] | [.., Piece::Word("ANY" | "ALL" | "IN"), Piece::Space], ..) => true,
                    (_, Some(Piece::Word(next)), _) if next.starts_with('[') => true,
                    (_, Some(Piece::Word(next)), inner) if next.starts_with("::") => inner != Level::Atom,
                    (.., inner) => match outer {
                        Level::Atom => false,
                        Level::Or | Level::And => inner < outer,
                        Level::Not => inner <= outer,
                        Level::Other => inner != Level::Atom,
                        Level::Sum | Level::Product => inner < outer || (inner == outer && place > 0),
                    },
                };
                out.extend(is_kept.then_some('('));
                print(inside, out);
                out.extend(is_kept.then_some(')'));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::pretty;

    #[test]
    fn only_needless_parentheses_go() {
        for (stored, printed) in [
            ("(price > (0)::numeric)", "price > 0::numeric"),
            ("(((a > 0) OR (b > 0)) AND (NOT (c IS NULL)))", "(a > 0 OR b > 0) AND NOT c IS NULL"),
            ("(((a - (b - c)) + (d * e)) > 0)", "(a - (b - c) + d * e) > 0"),
            ("(length((s)::text) = ANY (ARRAY[1, 2]))", "length(s::text) = ANY (ARRAY[1, 2])"),
            (
                "((s || ' (x) ''(')::character varying(3) <> \"a (b\")",
                "(s || ' (x) ''(')::character varying(3) <> \"a (b\"",
            ),
            ("now()", "now()"),
            ("(a", "(a"),
        ] {
            assert_eq!(pretty(stored), printed);
        }
    }
}
