// The test application of test/clients/http/README.md, as far as --basic needs it.
package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"

	_ "github.com/lib/pq"
)

type plan struct {
	Tag, Answer    string
	Steps          []string
	Status, Repeat int
	Headers        [][2]string
	Hex            *string
}

type result struct {
	ID     *int64  `json:"id"`
	SHA256 string  `json:"sha256"`
	Key    *string `json:"key"`
}

type place interface {
	Exec(query string, args ...any) (sql.Result, error)
	QueryRow(query string, args ...any) *sql.Row
}

var own *sql.DB

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func (p plan) perform(call *Call, out *result) {
	var given place = own
	if call != nil {
		given = call.Tx
		out.Key = &call.Key
	}
	for _, step := range p.Steps {
		switch step {
		case "pay":
			check(given.QueryRow("INSERT INTO payments (tag) VALUES ($1) RETURNING id", p.Tag).Scan(&out.ID))
		case "note":
			must(own.Exec("INSERT INTO payments (tag) VALUES ($1)", p.Tag+"/note"))
		case "wait":
			must(given.Exec("SELECT pause($1)", p.Tag))
		case "hang":
			must(own.Exec("SELECT pause($1)", p.Tag))
		case "bad_sql":
			given.Exec("SELECT 1 / 0")
		case "rollback":
			given.Exec("ROLLBACK")
		case "keep", "release", "withhold":
			switch {
			case call.Override == "" || step == "release":
				call.Override = step
			case call.Override != "release":
				call.Override = "keep+withhold"
			}
		default:
			panic(step)
		}
	}
}

func (p plan) send(w http.ResponseWriter, r *http.Request, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	for _, header := range p.Headers {
		var value []byte
		for _, character := range header[1] {
			value = append(value, byte(character))
		}
		w.Header().Add(header[0], string(value))
	}
	compress := p.Answer == "gzip" && strings.Contains(r.Header.Get("Accept-Encoding"), "gzip")
	if compress {
		w.Header().Set("Content-Encoding", "gzip")
	}
	w.WriteHeader(p.Status)

	switch {
	case compress:
		writer := gzip.NewWriter(w)
		writer.Write(body)
		writer.Close()
	case p.Answer == "stream":
		w.Write(body[:1])
		must(own.Exec("SELECT pause($1)", p.Tag))
		w.Write(body[1:])
	case p.Answer == "flood":
		piece := bytes.Repeat([]byte("x"), 1<<16)
		for i := 0; i < p.Repeat; i++ {
			w.Write(piece)
		}
	default:
		w.Write(body)
	}
	if p.Answer == "twice" {
		w.WriteHeader(http.StatusInternalServerError)
	}
}

func handle(w http.ResponseWriter, r *http.Request, call *Call) {
	received := must(io.ReadAll(r.Body))
	if strings.HasPrefix(r.URL.Path, "/json/") {
		var parsed struct{ Text string }
		check(json.Unmarshal(received, &parsed))
		received = []byte(parsed.Text)
	}

	var p plan
	check(json.Unmarshal([]byte(r.Header.Get("Test-Plan")), &p))
	out := result{SHA256: fmt.Sprintf("%x", sha256.Sum256(received))}
	p.perform(call, &out)

	if p.Hex == nil {
		p.send(w, r, must(json.Marshal(out)))
	} else {
		p.send(w, r, bytes.Repeat(must(hex.DecodeString(*p.Hex)), p.Repeat))
	}
}

// outer is the middleware outside ours, which also turns a panic into a 500, as frameworks do.
func outer(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if cause := recover(); cause != nil {
				log.Print(cause)
				w.WriteHeader(http.StatusInternalServerError)
			}
		}()
		if value := r.Header.Get("Test-Outer"); value != "" {
			w.Header().Set("Test-Outer", value)
		}
		next.ServeHTTP(w, r)
	}
}

func main() {
	own = must(sql.Open("postgres", ""))
	own.SetMaxIdleConns(0)
	pool := must(sql.Open("postgres", ""))
	pool.SetMaxOpenConns(4)

	protected := Idempotent(pool, func(r *http.Request) string { return r.Header.Get("Client-Id") }, handle)
	http.Handle("/transaction", protected)
	http.Handle("/json/transaction", protected)

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("Listening on http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, outer(http.DefaultServeMux)))
}
