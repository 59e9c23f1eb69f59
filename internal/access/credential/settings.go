package credential

import (
	"crypto/tls"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// Settings is everything with which a client proves itself and checks its server.
type Settings struct {
	Files TLSFiles
	// TLS, if set, is used in place of Files.
	TLS *tls.Config
	// At most one of Token and TokenFile is set.
	Token, TokenFile string
}

// FromEnvironment reads the RATION_ variables that every client understands.
func FromEnvironment() Settings {
	return Settings{
		Files: TLSFiles{
			CA:         os.Getenv("RATION_CA_FILE"),
			Cert:       os.Getenv("RATION_CERT_FILE"),
			Key:        os.Getenv("RATION_KEY_FILE"),
			ServerName: os.Getenv("RATION_SERVER_NAME"),
		},
		Token:     os.Getenv("RATION_TOKEN"),
		TokenFile: os.Getenv("RATION_TOKEN_FILE"),
	}
}

// DialOptions loads the files and returns the options that secure a gRPC client.
func (s Settings) DialOptions() ([]grpc.DialOption, error) {
	token, err := NewToken(s.Token, s.TokenFile)
	if err != nil {
		return nil, err
	}
	var transport credentials.TransportCredentials
	if s.TLS != nil {
		transport = credentials.NewTLS(s.TLS)
	} else if transport, err = s.Files.Transport(); err != nil {
		return nil, err
	}
	return []grpc.DialOption{grpc.WithTransportCredentials(transport), grpc.WithPerRPCCredentials(token)}, nil
}
