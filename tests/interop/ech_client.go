// Fetches a page twice with ECH, trusting ca.pem, and says how each handshake went.
//
// Usage: ech-client ADDRESS NAME CONFIG GROUP
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	address, name := os.Args[1], os.Args[2]
	config := &tls.Config{
		ServerName:                     name,
		RootCAs:                        x509.NewCertPool(),
		EncryptedClientHelloConfigList: must(base64.StdEncoding.DecodeString(os.Args[3])),
		CurvePreferences:               []tls.CurveID{tls.CurveID(must(strconv.Atoi(os.Args[4])))},
		ClientSessionCache:             tls.NewLRUClientSessionCache(4),
	}
	config.RootCAs.AppendCertsFromPEM(must(os.ReadFile("ca.pem")))
	for range 2 {
		connection, err := tls.Dial("tcp", address, config)
		// Go has verified the public name by now, and leaves the retry to its caller.
		if rejection := (*tls.ECHRejectionError)(nil); errors.As(err, &rejection) {
			fmt.Println("rejected")
			config.EncryptedClientHelloConfigList = rejection.RetryConfigList
			connection, err = tls.Dial("tcp", address, config)
		}
		must(fmt.Fprintf(must(connection, err), "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", name))
		body := must(io.ReadAll(must(http.ReadResponse(bufio.NewReader(connection), nil)).Body))
		state := connection.ConnectionState()
		fmt.Printf("ech=%t resumed=%t %s\n", state.ECHAccepted, state.DidResume, body)
	}
}
