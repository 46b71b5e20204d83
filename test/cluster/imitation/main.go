// Command imitation plays the other pods of the cluster tests.
//
//	imitation operator GROUP CLEANUP-TIME   a Memcached operator that writes malformed owner references
//	imitation cloud-operator GROUP NS URL   one that keeps a database at URL for each Memcached in NS
//	imitation cloud PASSWORD                that make-believe cloud
//	imitation crash                         an operator after a bad release
//	imitation memcached                     what the operator deploys
//	imitation prometheus URL SERVER-NAME    one scrape, trusting the PEM in $CA, with $TOKEN or else its own
package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/client-go/rest"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	config.UserAgent = "memcached-operator" // The API server takes the field manager's name from it.
	switch {
	case len(args) == 3 && args[0] == "operator":
		cleanupTime, err := time.ParseDuration(args[2])
		if err != nil {
			return err
		}
		return operate(ctx, config, args[1], cleanupTime)
	case len(args) == 4 && args[0] == "cloud-operator":
		return operateCloud(ctx, config, args[1], args[2], args[3])
	case len(args) == 2 && args[0] == "cloud":
		return serveCloud(ctx, args[1])
	case len(args) == 1 && args[0] == "crash":
		return errors.New("crashing, as asked")
	case len(args) == 1 && args[0] == "memcached":
		<-ctx.Done()
		return nil
	case len(args) == 3 && args[0] == "prometheus":
		return scrape(ctx, args[1], args[2], cmp.Or(os.Getenv("TOKEN"), config.BearerToken))
	}
	return fmt.Errorf("no such part: %q", args)
}

// scrape prints the status line and the body.
func scrape(ctx context.Context, url, serverName, token string) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(os.Getenv("CA")))
	client := http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: serverName}},
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}
