package pki

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"time"

	"patchbay/app/keys"
	"patchbay/store"
)

// Authority is a server's own certificate authority: a root, whose key is not kept, and the issuer below it.
type Authority struct {
	Issuer
	Root []byte // PEM
}

// OpenAuthority returns the database's authority, after making it if there is none.
func OpenAuthority(ctx context.Context, db *store.Store, ring *keys.Ring, instance store.ID) (*Authority, error) {
	sealed, err := db.SealedAuthority(ctx)
	if err == nil && sealed == nil {
		var fresh []byte
		if fresh, err = NewAuthority(); err == nil {
			sealed = ring.Seal(instance, fresh)
			err = db.SetSealedAuthority(sealed)
		}
	}
	if err != nil {
		return nil, err
	}
	bundle, err := ring.Open(instance, sealed)
	if err != nil {
		return nil, err
	}
	issuer, err := ParseIssuer(bundle, bundle)
	if err != nil {
		return nil, err
	}
	return &Authority{Issuer: issuer, Root: PEM(issuer.Certificate.Certificate[1])}, nil
}

// NewAuthority returns, as PEM, a new issuer's certificate, its root's, and its key.
func NewAuthority() ([]byte, error) {
	// Fixed dates, as the clock of a Pi's first start may be years out.
	template := func(name string) *x509.Certificate {
		return &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign,
			NotBefore: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2120, 1, 1, 0, 0, 0, 0, time.UTC),
		}
	}
	rootKey, _, rootErr := NewKey()
	key, keyPEM, err := NewKey()
	if err = errors.Join(rootErr, err); err != nil {
		return nil, err
	}
	root := Issuer{tls.Certificate{PrivateKey: rootKey}}
	if root.Leaf, err = root.sign(template("Patchbay workers root"), rootKey.Public()); err != nil {
		return nil, err
	}
	issuer, err := root.sign(template("Patchbay workers"), key.Public())
	if err != nil {
		return nil, err
	}
	return append(PEM(issuer.Raw, root.Leaf.Raw), keyPEM...), nil
}
