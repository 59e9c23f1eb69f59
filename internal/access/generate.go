package access

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	authorityYears   = 10
	certificateYears = 2
)

// Generate writes into dir all that a secured installation needs, and returns
// the files' paths: a CA (ca.crt, ca.key), a server certificate for hosts and
// loopback (server.crt, server.key), a client certificate (client.crt,
// client.key), the servers' token file (tokens) and a token for each role
// (use.token, read.token, admin.token). It overwrites nothing.
func Generate(dir string, hosts []string) ([]string, error) {
	files, err := certificates(hosts)
	if err != nil {
		return nil, err
	}
	table := []byte("# NAME ROLE TOKEN [PREFIX...]\n")
	for role := Use; role <= Admin; role++ {
		token := rand.Text()
		files[role.String()+".token"] = []byte(token + "\n")
		table = fmt.Appendf(table, "%s %s %s\n", role, role, token)
	}
	files["tokens"] = table

	var paths []string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(dir, name)
		if _, err := os.Lstat(path); err == nil {
			return nil, fmt.Errorf("%s already exists: choose another directory", path)
		}
		paths = append(paths, path)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for _, path := range paths {
		if err := os.WriteFile(path, files[filepath.Base(path)], 0o600); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func certificates(hosts []string) (map[string][]byte, error) {
	ca := template("Ration CA", authorityYears)
	ca.IsCA, ca.MaxPathLenZero, ca.KeyUsage = true, true, x509.KeyUsageCertSign

	// A daemon is a server and a client at once, as is a member of etcd.
	server := template("ration", certificateYears, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
	for _, host := range slices.Concat(hosts, []string{"localhost", "127.0.0.1", "::1"}) {
		switch ip := net.ParseIP(host); {
		case ip != nil:
			server.IPAddresses = append(server.IPAddresses, ip)
		case host == "" || strings.ContainsAny(host, ":/, "):
			return nil, fmt.Errorf("host %q must be a bare name or IP address, with no port", host)
		default:
			server.DNSNames = append(server.DNSNames, host)
		}
	}
	client := template("ration-client", certificateYears, x509.ExtKeyUsageClientAuth)

	files := map[string][]byte{}
	caKey, err := issue(files, "ca", ca, ca, nil)
	if err != nil {
		return nil, err
	}
	if _, err := issue(files, "server", server, ca, caKey); err != nil {
		return nil, err
	}
	_, err = issue(files, "client", client, ca, caKey)
	return files, err
}

func template(name string, years int, uses ...x509.ExtKeyUsage) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-time.Hour), // clocks need not agree
		NotAfter:              now.AddDate(years, 0, 0),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           uses,
		BasicConstraintsValid: true,
	}
}

// issue adds name.crt and name.key to files. With no caKey, cert signs itself.
func issue(files map[string][]byte, name string, cert, ca *x509.Certificate, caKey *ecdsa.PrivateKey) (*ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if caKey == nil {
		caKey = key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, cert, ca, key.Public(), caKey)
	if err != nil {
		return nil, fmt.Errorf("create the %s certificate: %w", name, err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	files[name+".crt"] = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	files[name+".key"] = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	return key, nil
}
