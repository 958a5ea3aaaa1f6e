// Submits a plan, and prints each event's number and then the output.
//
// Usage: follower PLAN TASK_ID
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"ripieno"
)

func main() {
	if err := follow(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func follow(ctx context.Context, plan, id string) error {
	client, err := ripieno.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	task, err := client.Submit(ctx, ripieno.PlanFile(plan), struct{}{}, ripieno.WithTaskID(id))
	if err != nil {
		return err
	}
	for event, err := range task.Events(ctx) {
		if err != nil {
			return err
		}
		fmt.Println(event.Sequence)
	}
	var output any
	if err := task.Result(ctx, &output); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(map[string]any{"output": output})
}
