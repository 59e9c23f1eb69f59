// Command load sends requests at a steady rate, whether or not earlier ones
// have been answered. For each it prints when it began and ended, in Unix
// nanoseconds, and its status: 0 and the cause if there was no answer.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

func main() {
	method := flag.String("method", http.MethodGet, "HTTP method")
	url := flag.String("url", "http://127.0.0.1:8080/", "where to send")
	tenant := flag.String("tenant", "", "the X-Tenant header")
	every := flag.Duration("every", 10*time.Millisecond, "time between requests")
	count := flag.Int("count", -1, "requests to send; negative means until SIGTERM")
	flag.Parse()

	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 100}}
	var requests sync.WaitGroup
	defer requests.Wait()
	ticks := time.Tick(*every)
	for sent := 0; sent != *count && stopping.Err() == nil; sent++ {
		<-ticks
		requests.Go(func() {
			began := time.Now().UnixNano()
			if status, err := send(client, *method, *url, *tenant); err != nil {
				fmt.Println(began, time.Now().UnixNano(), 0, err)
			} else {
				fmt.Println(began, time.Now().UnixNano(), status)
			}
		})
	}
}

func send(client *http.Client, method, url, tenant string) (status int, err error) {
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("X-Tenant", tenant)
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, err
}
