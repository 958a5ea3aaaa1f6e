package ripieno

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

const largestPooledBytes = 1 << 20

// grpc-go's own pool has no size between 32 KiB and 1 MiB, and clears the whole of a buffer at each use.
// A busy worker's frames and long conversations are in that range.
var messageBuffers = mem.NewTieredBufferPool(4<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, largestPooledBytes)

// codec is protobuf, with buffers from messageBuffers.
type codec struct{}

// Name is empty so that the content type stays "application/grpc".
func (codec) Name() string { return "" }

func (codec) Marshal(value any) (mem.BufferSlice, error) {
	message := value.(proto.Message)
	size, sized := proto.Size(message), proto.MarshalOptions{UseCachedSize: true}
	if mem.IsBelowBufferPoolingThreshold(size) || size > largestPooledBytes {
		data, err := sized.MarshalAppend(make([]byte, 0, size), message)
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	data := messageBuffers.Get(size)
	if _, err := sized.MarshalAppend((*data)[:0], message); err != nil {
		messageBuffers.Put(data)
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(data, messageBuffers)}, nil
}

func (codec) Unmarshal(pieces mem.BufferSlice, value any) error {
	if pieces.Len() > largestPooledBytes {
		return proto.Unmarshal(pieces.Materialize(), value.(proto.Message))
	}
	data := pieces.MaterializeToBuffer(messageBuffers)
	defer data.Free()
	return proto.Unmarshal(data.ReadOnlyData(), value.(proto.Message))
}
