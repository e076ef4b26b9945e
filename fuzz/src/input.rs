//! Takes choices, types and values from the front of a fuzzer's bytes.

use arrow::array::ArrayRef;
use freshet_types::{Base, ColumnBuilder, Context, Error, SqlState, Type, binary, text};

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let length = usize::from(self.byte() % 64).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }

    pub fn ty(&mut self) -> Type {
        let ty = self.pick(&Type::bases().collect::<Vec<_>>());
        let has_array = ty.element().is_none() && !matches!(ty.base, Base::Unknown | Base::Void);
        if has_array && self.byte() % 4 == 3 { ty.array() } else { ty }
    }

    /// Each value is read as text if it can be, or else in binary, or else it is NULL.
    pub fn column(&mut self, ty: Type, rows: usize) -> ArrayRef {
        let (mut builder, context) = (ColumnBuilder::new(ty, rows), Context::default());
        for _ in 0..rows {
            let bytes = self.bytes();
            let spelled = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
            if spelled.is_none_or(|text| text::parse_into(&mut builder, ty.into(), text, &context).is_err())
                && binary::parse_into(&mut builder, ty.into(), bytes).is_err()
            {
                builder.push_null();
            }
        }
        builder.finish()
    }
}

/// Bad input may be refused, but never as a fault of the server's.
pub fn refusal(error: Error) {
    assert_ne!(error.state, SqlState::INTERNAL_ERROR, "{error}");
}
