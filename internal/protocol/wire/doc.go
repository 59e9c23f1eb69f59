// Package wire carries the messages of package protocol over the stream that
// proto/ration/v1/ration.proto defines and documents.
//
// Its gRPC codec goes straight between those structs and protobuf's encoding,
// and stops at a message's limits before it has spent memory.
// docs/performance.md compares it with generated code.
//
// To add a field:
//
//  1. Add it to the struct and, under the same name, to the schema. Run "make proto".
//  2. Add a line to its message's encoder and a case to the decoder below that,
//     in report.go, update.go or record.go. A list needs a limit there.
//  3. Raise Version, unless the last release may safely ignore the field.
//
// The tests fail until the struct, the schema and both directions agree.
package wire
