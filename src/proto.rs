//! The generated `ripieno.v1` messages, clients and servers.
#![allow(clippy::large_enum_variant, clippy::enum_variant_names, dead_code)]

tonic::include_proto!("ripieno.v1");

pub const DESCRIPTOR: &[u8] = tonic::include_file_descriptor_set!("descriptor");

pub static POOL: std::sync::LazyLock<prost_reflect::DescriptorPool> = std::sync::LazyLock::new(|| {
    prost_reflect::DescriptorPool::decode(DESCRIPTOR).expect("the descriptor is built with the binary")
});

/// In proto3 JSON, on one line.
pub fn to_json<M: prost::Name>(message: &M) -> Result<String, ripieno_core::Error> {
    use prost_reflect::DynamicMessage;

    let unfit = |error: &dyn std::fmt::Display| ripieno_core::Code::Internal.error(error.to_string());
    let descriptor = POOL.get_message_by_name(&M::full_name()).expect("every message is in the descriptor");
    let dynamic = DynamicMessage::decode(descriptor, &*message.encode_to_vec()).map_err(|error| unfit(&error))?;
    serde_json::to_string(&dynamic).map_err(|error| unfit(&error))
}

pub fn timestamp(time: ripieno_core::Time) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.0.div_euclid(1000), nanos: time.0.rem_euclid(1000) as i32 * 1_000_000 }
}
