//! The driver's C entry points and IREE's runtime, as one archive.

use hal_radiance as _;
