//! Macros that define the mirrored items and, for the header test, list them.

/// Defines constants, each the mirror of the C macro `NPU_<name>`.
macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $value:expr;)*) => {
        $(
            $(#[$doc])*
            #[doc = concat!("\n\nMirrors `NPU_", stringify!($name), "`.")]
            pub const $name: $type = $value;
        )*

        #[cfg(test)]
        pub(crate) const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

/// Defines structs, each the mirror of the C struct named after `=`.
///
/// `IntoBytes` refuses to compile a struct with padding.
macro_rules! structs {
    ($(
        $(#[$doc:meta])*
        $name:ident = $c_name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }
    )*) => {
        $(
            $(#[$doc])*
            #[doc = concat!("\n\nMirrors `struct ", stringify!($c_name), "`.")]
            #[repr(C)]
            #[non_exhaustive]
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            #[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
            #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
            pub struct $name {
                $($(#[$field_doc])* pub $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    zerocopy::FromZeros::new_zeroed()
                }
            }
        )*

        #[cfg(test)]
        pub(crate) const STRUCTS: &[$crate::header_test::Layout] = &[$($crate::header_test::Layout {
            name: stringify!($c_name),
            size: size_of::<$name>(),
            alignment: align_of::<$name>(),
            fields: &[$(
                (stringify!($field), core::mem::offset_of!($name, $field), size_of::<$type>())
            ),*],
        }),*];
    };
}
