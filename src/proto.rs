//! The generated `ripieno.v1` messages, clients and servers.
#![allow(clippy::large_enum_variant, clippy::enum_variant_names, dead_code)]

tonic::include_proto!("ripieno.v1");

pub const DESCRIPTOR: &[u8] = tonic::include_file_descriptor_set!("descriptor");
