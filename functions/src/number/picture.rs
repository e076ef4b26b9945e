//! `to_char` and `to_number` for numbers, in the C locale.

use arrow::array::ArrayRef;
use freshet_types::{Error, Numeric, Result, bail};

use crate::kernel::{Input, strict2};
use crate::params::*;
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("to_char", &[INT4, TEXT], TEXT, |c| to_char(c, None, |x: i32| Ok(i64::from(x).into()))),
    Function::new("to_char", &[INT8, TEXT], TEXT, |c| to_char(c, None, |x: i64| Ok(x.into()))),
    Function::new("to_char", &[NUMERIC, TEXT], TEXT, |c| to_char::<Numeric>(c, None, Ok)),
    Function::new("to_char", &[FLOAT4, TEXT], TEXT, |c| to_char(c, Some(6), |x: f32| exactly(x.into()))),
    Function::new("to_char", &[FLOAT8, TEXT], TEXT, |c| to_char(c, Some(15), exactly)),
    Function::new("to_number", &[TEXT, TEXT], NUMERIC, |c| {
        strict2(c, |text: &str, picture: &str| {
            (!picture.is_empty()).then(|| Picture::parse(picture)?.read(text)).transpose()
        })
    }),
];

/// With enough digits to round as the binary value does.
fn exactly(x: f64) -> Result<Numeric> {
    Numeric::parse(&format!("{x:.25e}"))
}

/// `precision` is how many digits of a float are worth showing.
fn to_char<'a, T: Input<'a>>(
    call: &Call<'a>,
    precision: Option<usize>,
    convert: fn(T) -> Result<Numeric>,
) -> Result<ArrayRef> {
    let mut last = ("", Picture::default());
    strict2(call, |x: T, picture: &'a str| {
        if picture != last.0 {
            last = (picture, Picture::parse(picture)?);
        }
        last.1.print(convert(x)?, precision)
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Digit,
    Point,
    Comma,
    Minus,
    Plus,
    Sign,
    Ordinal { is_upper: bool },
    Literal(char),
}

/// How the sign is shown next to the digits.
#[derive(Clone, Copy, Default, PartialEq)]
enum Sign {
    #[default]
    Plain,
    Before,
    After,
    Brackets,
    /// An [`Item`] shows it instead.
    Elsewhere,
}

#[derive(Default)]
struct Picture {
    items: Vec<Item>,
    whole_digits: usize,
    fraction_digits: usize,
    /// The digits after `V`, by which the value is shifted.
    shift: Option<usize>,
    /// The places of the first and the last `0` among the digits.
    zeros: Option<(usize, usize)>,
    sign: Sign,
    is_compact: bool,
    is_scientific: bool,
    roman_is_upper: Option<bool>,
}

impl Picture {
    fn parse(mut text: &str) -> Result<Self> {
        const WORDS: [&str; 8] = ["EEEE", "FM", "MI", "PL", "PR", "RN", "SG", "TH"];
        let mut picture = Self::default();
        while let Some(first) = text.chars().next() {
            let word =
                WORDS.into_iter().find(|word| text.get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word)));
            text = &text[word.map_or(first.len_utf8(), str::len)..];
            match (word, first.to_ascii_uppercase()) {
                (Some("EEEE"), _) => picture.is_scientific = true,
                (Some("FM"), _) => picture.is_compact = true,
                (Some("RN"), _) => picture.roman_is_upper = Some(first == 'R'),
                (Some("PR"), _) => picture.sign = Sign::Brackets,
                (Some("PL"), _) => picture.items.push(Item::Plus),
                (Some("TH"), _) => picture.items.push(Item::Ordinal { is_upper: first == 'T' }),
                (Some(word), _) => {
                    picture.sign = Sign::Elsewhere;
                    picture.items.push(if word == "MI" { Item::Minus } else { Item::Sign });
                }
                (_, '0' | '9') => picture.add_digit(first == '0'),
                (_, '.' | 'D') if picture.has_point() => bail!(SYNTAX_ERROR, "multiple decimal points"),
                (_, '.' | 'D') => picture.items.push(Item::Point),
                (_, ',' | 'G') => picture.items.push(Item::Comma),
                (_, 'S') => picture.sign = if text.contains(['0', '9']) { Sign::Before } else { Sign::After },
                (_, 'L') => picture.items.push(Item::Literal(' ')),
                (_, 'V') => picture.shift = Some(0),
                (_, 'B' | 'C') => {}
                (_, '\\') if text.starts_with('"') => {
                    picture.items.push(Item::Literal('"'));
                    text = &text[1..];
                }
                (_, '"') => {
                    let mut rest = text.chars();
                    while let Some(character) = rest.next().filter(|&character| character != '"') {
                        let escaped = if character == '\\' { rest.next() } else { None };
                        picture.items.push(Item::Literal(escaped.unwrap_or(character)));
                    }
                    text = rest.as_str();
                }
                _ => picture.items.push(Item::Literal(first)),
            }
        }
        if picture.shift.is_some() && picture.has_point() {
            bail!(SYNTAX_ERROR, "cannot use \"V\" and decimal point together");
        }
        if picture.items.len() > 1000 {
            return Err(Error::unsupported("a number format of more than 1000 characters"));
        }
        Ok(picture)
    }

    fn has_point(&self) -> bool {
        self.items.iter().take(1000).any(|&item| item == Item::Point)
    }

    fn add_digit(&mut self, is_zero: bool) {
        let place = self.whole_digits + self.fraction_digits;
        if is_zero {
            self.zeros = Some((self.zeros.map_or(place, |(first, _)| first), place));
        }
        *(if self.has_point() { &mut self.fraction_digits } else { &mut self.whole_digits }) += 1;
        self.shift = self.shift.map(|shift| shift + 1);
        self.items.push(Item::Digit);
    }

    fn print(&self, x: Numeric, precision: Option<usize>) -> Result<String> {
        if let Some(is_upper) = self.roman_is_upper {
            let numeral = roman(x.to_i64().unwrap_or(0));
            let numeral = if is_upper { numeral } else { numeral.to_lowercase() };
            return Ok(if self.is_compact { numeral } else { format!("{numeral:>15}") });
        }
        if self.is_scientific {
            let printed = format!("{:.*e}", self.fraction_digits, x.to_f64());
            let Some((digits, exponent)) = printed.split_once('e') else { return Ok(printed) };
            let space = if x < Numeric::ZERO { "" } else { " " };
            return Ok(format!("{space}{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0)));
        }
        if !x.is_finite() {
            return Ok(self.print_special(x));
        }
        let x = (0..self.shift.unwrap_or(0)).try_fold(x, |x, _| x.checked_mul(Numeric::from(10_i64)))?;
        let whole_length = x.abs().trunc(0)?.to_string().len();
        let scale = self.fraction_digits.min(precision.map_or(usize::MAX, |all| all.saturating_sub(whole_length)));
        let x = x.round(scale as i32)?;
        let (digits, start) = self.digits(&x.abs().to_string(), scale);
        // With no digits for a fraction, as a wide float has none left, there is no point either.
        let has_point = scale > 0 || digits.contains(&b'#');
        Ok(self.lay_out(&digits, start, x < Numeric::ZERO, has_point))
    }

    /// NaN and the infinities are spelled out in the places of the whole digits, if they fit.
    fn print_special(&self, x: Numeric) -> String {
        let (word, is_negative) = (x.abs().to_string(), x < Numeric::ZERO);
        match self.whole_digits.checked_sub(word.len()) {
            Some(blanks) => {
                let start = self.zeros.map_or(blanks, |(first, _)| first.min(blanks));
                self.lay_out(format!("{word:0>0$}", self.whole_digits).as_bytes(), start, is_negative, false)
            }
            None => self.lay_out(&vec![b'#'; self.whole_digits + self.fraction_digits], 0, is_negative, true),
        }
    }

    /// A byte for each digit that is printed, and the place of the first that is not left blank.
    fn digits(&self, size: &str, scale: usize) -> (Vec<u8>, usize) {
        let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
        let whole = if whole == "0" && (scale > 0 || self.whole_digits == 0) { "" } else { whole };
        let Some(blanks) = self.whole_digits.checked_sub(whole.len()) else {
            return (vec![b'#'; self.whole_digits + scale], 0);
        };
        let mut digits = format!("{whole:0>0$}{fraction:0<scale$}", self.whole_digits).into_bytes();
        let kept = self.zeros.map_or(0, |(_, last)| last + 1).max(self.whole_digits);
        while self.is_compact && digits.len() > kept && digits.last() == Some(&b'0') {
            digits.pop();
        }
        // Zero keeps one digit before the point when none is left after it.
        let blanks = blanks.min(digits.len().saturating_sub(1));
        (digits, self.zeros.map_or(blanks, |(first, _)| first.min(blanks)))
    }

    fn lay_out(&self, digits: &[u8], start: usize, is_negative: bool, has_point: bool) -> String {
        let blank = if self.is_compact { "" } else { " " };
        let sign = if is_negative { "-" } else { "+" };
        let (before, after) = match (self.sign, is_negative) {
            (Sign::Plain, true) | (Sign::Before, _) => (sign, ""),
            (Sign::Plain, false) => (blank, ""),
            (Sign::After, _) => ("", sign),
            (Sign::Brackets, true) => ("<", ">"),
            (Sign::Brackets, false) => (blank, blank),
            (Sign::Elsewhere, _) => ("", ""),
        };
        let last = self.items.iter().rposition(|item| matches!(item, Item::Digit | Item::Point));
        let (mut out, mut place, mut has_begun) = (String::new(), 0, false);
        for (position, &item) in self.items.iter().enumerate() {
            if !has_begun && (item == Item::Point || (item == Item::Digit && place >= start)) {
                out += before;
                has_begun = true;
            }
            match item {
                Item::Digit | Item::Comma if !has_begun => out += blank,
                Item::Digit => out.extend(digits.get(place).copied().map(char::from)),
                Item::Point => out.extend(has_point.then_some('.')),
                Item::Comma => out.push(','),
                Item::Minus => out += if is_negative { sign } else { blank },
                Item::Plus => out += if is_negative { blank } else { sign },
                Item::Sign => out += sign,
                Item::Ordinal { .. } if is_negative || self.has_point() || digits.contains(&b'#') => {}
                Item::Ordinal { is_upper: true } => out += &ordinal_suffix(digits).to_uppercase(),
                Item::Ordinal { is_upper: false } => out += ordinal_suffix(digits),
                Item::Literal(character) => out.push(character),
            }
            place += usize::from(item == Item::Digit);
            if Some(position) == last {
                out += after;
            }
        }
        out
    }

    fn read(&self, text: &str) -> Result<Numeric> {
        if self.is_scientific || self.roman_is_upper.is_some() {
            return Err(Error::unsupported("reading a number with \"EEEE\" or \"RN\""));
        }
        let mut input = text.chars().peekable();
        let (mut number, mut is_negative) = (String::new(), false);
        for item in &self.items {
            match item {
                Item::Digit | Item::Point => {
                    input.next_if_eq(&' ');
                    is_negative |= input.next_if(|c| number.is_empty() && "+-<".contains(*c)).is_some_and(|c| c != '+');
                    match input.next() {
                        Some('.') if self.has_point() && !number.contains('.') => number.push('.'),
                        Some(digit @ '0'..='9') => number.push(digit),
                        other => is_negative |= other == Some('-'),
                    }
                }
                Item::Comma => drop(input.next_if_eq(&',')),
                _ => is_negative |= input.next_if(|c| !c.is_ascii_digit() && *c != '.') == Some('-'),
            }
        }
        is_negative |= self.sign == Sign::After && input.next() == Some('-');
        let number = Numeric::parse(&format!("{}{number}", if is_negative { '-' } else { ' ' }))?;
        let read = super::numeric::scale(number).unwrap_or(0);
        let number = number.round(read.min(self.fraction_digits as i32))?;
        (0..self.shift.unwrap_or(0)).try_fold(number, |x, _| x.checked_div(Numeric::from(10_i64)))
    }
}

fn ordinal_suffix(digits: &[u8]) -> &'static str {
    match digits {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    }
}

fn roman(mut value: i64) -> String {
    const VALUES: [i64; 13] = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    const NUMERALS: [&str; 13] = ["M", "CM", "D", "CD", "C", "XC", "L", "XL", "X", "IX", "V", "IV", "I"];
    if !(1..4000).contains(&value) {
        return "#".repeat(15);
    }
    let mut out = String::new();
    for (unit, numeral) in VALUES.into_iter().zip(NUMERALS) {
        out += &numeral.repeat((value / unit) as usize);
        value %= unit;
    }
    out
}
