//! The templates of `to_char`, `to_timestamp` and `to_date`, such as `YYYY-MM-DD HH24:MI`, cut into their parts.

pub(super) const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Code {
    Hour24,
    Hour12,
    Minute,
    Second,
    /// The fraction of a second, to so many digits.
    Fraction(u8),
    SecondOfDay,
    Meridiem {
        has_dots: bool,
    },
    Era {
        has_dots: bool,
    },
    /// So many of the year's last digits; 4 stands for all.
    Year(u8),
    IsoYear(u8),
    YearWithComma,
    Century,
    Quarter,
    Month,
    MonthName {
        is_short: bool,
    },
    RomanMonth,
    DayName {
        is_short: bool,
    },
    DayOfYear,
    IsoDayOfYear,
    DayOfMonth,
    DayOfWeek,
    IsoDayOfWeek,
    WeekOfMonth,
    WeekOfYear,
    IsoWeek,
    Julian,
    ZoneName,
    Offset,
    OffsetHour,
    OffsetMinute,
    /// `FX`: input must match the template's spaces exactly.
    Exact,
}

/// A spelling comes before any other that it starts with.
const CODES: &[(&str, Code)] = &[
    ("HH24", Code::Hour24),
    ("HH12", Code::Hour12),
    ("HH", Code::Hour12),
    ("MI", Code::Minute),
    ("SSSSS", Code::SecondOfDay),
    ("SSSS", Code::SecondOfDay),
    ("SS", Code::Second),
    ("MS", Code::Fraction(3)),
    ("US", Code::Fraction(6)),
    ("FF1", Code::Fraction(1)),
    ("FF2", Code::Fraction(2)),
    ("FF3", Code::Fraction(3)),
    ("FF4", Code::Fraction(4)),
    ("FF5", Code::Fraction(5)),
    ("FF6", Code::Fraction(6)),
    ("AM", Code::Meridiem { has_dots: false }),
    ("PM", Code::Meridiem { has_dots: false }),
    ("A.M.", Code::Meridiem { has_dots: true }),
    ("P.M.", Code::Meridiem { has_dots: true }),
    ("AD", Code::Era { has_dots: false }),
    ("BC", Code::Era { has_dots: false }),
    ("A.D.", Code::Era { has_dots: true }),
    ("B.C.", Code::Era { has_dots: true }),
    ("Y,YYY", Code::YearWithComma),
    ("YYYY", Code::Year(4)),
    ("YYY", Code::Year(3)),
    ("YY", Code::Year(2)),
    ("Y", Code::Year(1)),
    ("IYYY", Code::IsoYear(4)),
    ("IYY", Code::IsoYear(3)),
    ("IY", Code::IsoYear(2)),
    ("IDDD", Code::IsoDayOfYear),
    ("ID", Code::IsoDayOfWeek),
    ("IW", Code::IsoWeek),
    ("I", Code::IsoYear(1)),
    ("CC", Code::Century),
    ("Q", Code::Quarter),
    ("MM", Code::Month),
    ("MONTH", Code::MonthName { is_short: false }),
    ("MON", Code::MonthName { is_short: true }),
    ("RM", Code::RomanMonth),
    ("DAY", Code::DayName { is_short: false }),
    ("DY", Code::DayName { is_short: true }),
    ("DDD", Code::DayOfYear),
    ("DD", Code::DayOfMonth),
    ("D", Code::DayOfWeek),
    ("WW", Code::WeekOfYear),
    ("W", Code::WeekOfMonth),
    ("J", Code::Julian),
    ("TZH", Code::OffsetHour),
    ("TZM", Code::OffsetMinute),
    ("TZ", Code::ZoneName),
    ("OF", Code::Offset),
    ("FX", Code::Exact),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Case {
    Upper,
    Lower,
    Capitalised,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pattern {
    pub code: Code,
    pub name: &'static str,
    pub case: Case,
    /// False after `FM`.
    pub is_padded: bool,
    /// The case of a following `TH`.
    pub ordinal: Option<Case>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Pattern(Pattern),
    Literal(char),
}

/// Takes `word`, given in upper case, from the start of `text` if it is there in one case or capitalised.
fn eat(text: &mut &str, word: &str) -> Option<Case> {
    let start = text.get(..word.len()).filter(|start| start.eq_ignore_ascii_case(word))?;
    let case = match start.bytes().rposition(|byte| byte.is_ascii_uppercase()) {
        _ if start == word => Case::Upper,
        None => Case::Lower,
        Some(0) if matches!(word, "MONTH" | "MON" | "DAY" | "DY") => Case::Capitalised,
        Some(_) => return None,
    };
    *text = &text[word.len()..];
    Some(case)
}

fn pattern(text: &mut &str) -> Option<Pattern> {
    let is_filled = eat(text, "FM").is_some();
    let is_translated = eat(text, "TM").is_some();
    let (name, code, case) = CODES.iter().find_map(|&(name, code)| Some((name, code, eat(text, name)?)))?;
    let is_name = matches!(code, Code::MonthName { .. } | Code::DayName { .. });
    Some(Pattern { code, name, case, is_padded: !(is_filled || (is_translated && is_name)), ordinal: eat(text, "TH") })
}

pub(super) fn parse(mut text: &str) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut is_quoted = false;
    loop {
        if !is_quoted && let Some(pattern) = pattern(&mut text) {
            parts.push(Part::Pattern(pattern));
            continue;
        }
        let mut chars = text.chars();
        match chars.next() {
            None => return parts,
            Some('"') => is_quoted = !is_quoted,
            Some('\\') if is_quoted || text.starts_with("\\\"") => {
                parts.push(Part::Literal(chars.next().unwrap_or('\\')))
            }
            Some(other) => parts.push(Part::Literal(other)),
        }
        text = chars.as_str();
    }
}
