// Package pki makes and reads the certificates of mutual TLS between workers and the server.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"patchbay/app/fault"
	"patchbay/store"
)

// backdating allows for a machine whose clock is a little behind.
const backdating = 5 * time.Minute

// NewKey returns a P-256 key, and the same as PEM.
func NewKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// ParseKey reads what NewKey wrote.
func ParseKey(text []byte) (crypto.Signer, error) {
	if block, _ := pem.Decode(text); block != nil {
		if key, err := x509.ParsePKCS8PrivateKey(block.Bytes); err == nil {
			if signer, ok := key.(crypto.Signer); ok {
				return signer, nil
			}
		}
	}
	return nil, errors.New("it is not a PKCS #8 key in PEM")
}

// PEM encodes certificates.
func PEM(certificates ...[]byte) []byte {
	var text []byte
	for _, der := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return text
}

// ParseCertificate reads the first certificate of a PEM file.
func ParseCertificate(text []byte) (*x509.Certificate, error) {
	block, _ := pem.Decode(text)
	if block == nil || block.Type != "CERTIFICATE" {
		return nil, errors.New("it is not a certificate in PEM")
	}
	return x509.ParseCertificate(block.Bytes)
}

// Pool reads the certificates of a PEM file.
func Pool(text []byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, errors.New("it holds no certificate in PEM")
	}
	return pool, nil
}

// LoadPool is Pool for the file at a path.
func LoadPool(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pool, err := Pool(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return pool, nil
}

// Thumbprint is the SHA-256 of a public key's info, by which a node is known.
func Thumbprint(publicKeyInfo []byte) []byte {
	sum := sha256.Sum256(publicKeyInfo)
	return sum[:]
}

// NewRequest returns a certificate request for a key, in PEM.
func NewRequest(key crypto.Signer) (string, error) {
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})), err
}

// ParseRequest reads a worker's request, of which only the key counts.
func ParseRequest(text string) (*x509.CertificateRequest, error) {
	if block, _ := pem.Decode([]byte(text)); block != nil && len(text) <= 16<<10 {
		if request, err := x509.ParseCertificateRequest(block.Bytes); err == nil && request.CheckSignature() == nil {
			if key, ok := request.PublicKey.(*ecdsa.PublicKey); ok && (key.Curve == elliptic.P256() || key.Curve == elliptic.P384()) {
				return request, nil
			}
		}
	}
	return nil, fault.BadRequest.New("csr_pem must be a signed request for an ECDSA P-256 or P-384 key, of at most 16 KiB")
}

// Issuer signs certificates.
type Issuer struct{ tls.Certificate }

// ParseIssuer reads a certificate authority's certificate and key.
func ParseIssuer(certificate, key []byte) (Issuer, error) {
	pair, err := tls.X509KeyPair(certificate, key)
	if err == nil && !pair.Leaf.IsCA {
		err = errors.New("the certificate is not that of a certificate authority")
	}
	return Issuer{pair}, err
}

func (i Issuer) sign(template *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	parent := i.Leaf
	if parent == nil {
		parent = template
	}
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, i.PrivateKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// IssueNode returns a certificate that is good only for a client.
func (i Issuer) IssueNode(node store.ID, key crypto.PublicKey, now time.Time, lifetime time.Duration) (*x509.Certificate, error) {
	return i.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: node.String()}, NotBefore: now.Add(-backdating), NotAfter: now.Add(lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, key)
}

// NodeOf returns the node that IssueNode named.
func NodeOf(certificate *x509.Certificate) store.ID {
	id, _ := store.ParseID(certificate.Subject.CommonName)
	return id
}

// IssueListener returns a new key and its chain, for a server with this name. It lasts as long as the issuer.
func (i Issuer) IssueListener(host string) (tls.Certificate, error) {
	key, _, err := NewKey()
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Patchbay"}, NotBefore: i.Leaf.NotBefore, NotAfter: i.Leaf.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := i.sign(template, key.Public())
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{Certificate: [][]byte{leaf.Raw, i.Leaf.Raw}, PrivateKey: key, Leaf: leaf}, nil
}
