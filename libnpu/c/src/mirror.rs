//! Macros that define what `npu.h` defines too, each with a test that holds the two together.

/// Defines constants, each the mirror of the macro `NPU_<name>`.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub(crate) const $name: $type = $value;)*

        #[test]
        fn constants_are_as_listed() {
            $($crate::mirror::is_listed(format!("constant NPU_{} = {}", stringify!($name), $name));)*
        }
    };
}

/// Defines structs, each the mirror of the C type named after `=`, with the size that it had in
/// its first release. Any bytes must be a valid one.
macro_rules! structs {
    ($(
        $name:ident $(<$life:lifetime>)? = $c_name:ident, first $first:literal bytes {
            $($field:ident: $type:ty,)*
        }
    )*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name $(<$life>)? {
                $(pub $field: $type,)*
            }

            // SAFETY: its fields are numbers and raw pointers, and the test below finds no padding.
            unsafe impl $(<$life>)? $crate::pointer::Plain for $name $(<$life>)? {
                const NAME: &'static str = stringify!($c_name);
                const FIRST_SIZE: usize = $first;
            }
        )*

        #[test]
        fn structs_are_as_listed() {
            $(
                let (value, mut size) = (<$name as $crate::pointer::Plain>::zeroed(), 0);
                $(
                    let (field, bytes) = (stringify!($field), size_of_val(&value.$field));
                    assert_eq!(std::mem::offset_of!($name, $field), size);
                    $crate::mirror::is_listed(
                        format!("field {}.{field} at {size}, {bytes} bytes", stringify!($c_name))
                    );
                    size += bytes;
                )*
                assert_eq!(size_of::<$name>(), size);
            )*
        }
    };
}

#[cfg(test)]
#[track_caller]
pub fn is_listed(fact: String) {
    let mut facts = include_str!("../abi.txt").lines().filter_map(|line| line.split(": ").next());
    assert!(facts.any(|listed| listed == fact), "abi.txt lacks `{fact}`");
}
