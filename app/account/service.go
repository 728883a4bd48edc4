// Package account holds users, their sessions and their tokens.
package account

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"patchbay/app/access"
	"patchbay/app/keys"
	"patchbay/app/throttle"
	"patchbay/store"
)

// Options are the operator's choices.
type Options struct {
	SessionKey          []byte
	SessionLifetime     time.Duration
	OpenSignUp          bool
	SelfServiceCreators bool
}

// Service holds accounts.
type Service struct {
	db      *store.Store
	clock   clockwork.Clock
	options Options

	operatorID store.ID
	// The operator's token and the set-up link are in memory only, so each start replaces them.
	operatorSecret string
	setUp          atomic.Pointer[setUpLink]

	credentials *store.Cache[secretHash, *credential]
	users       *store.Cache[store.ID, *store.User]

	unknownSecrets, signInsByAccount, signInsBySource *throttle.Throttle
	// hashing has a place for each password being hashed, which leaves cores for runs.
	hashing chan struct{}
}

// New returns the service, after creating the operator in a new database.
func New(ctx context.Context, db *store.Store, clock clockwork.Clock, options Options) (*Service, error) {
	s := &Service{
		db: db, clock: clock, options: options,
		operatorSecret:   userTokenPrefix + keys.NewSecret(),
		users:            store.NewCache(db.Bus(), store.AccountsChanged(), db.User),
		unknownSecrets:   throttle.New(clock, 20, time.Second),
		signInsByAccount: throttle.New(clock, 10, 30*time.Second),
		signInsBySource:  throttle.New(clock, 100, 3*time.Second),
		hashing:          make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
	}
	s.credentials = store.NewCache(db.Bus(), store.AccountsChanged(), s.loadCredential)

	operator, err := db.Operator(ctx)
	if errors.Is(err, store.ErrNotFound) {
		operator = &store.User{
			ID: store.NewID(), Email: "operator@patchbay.invalid", DisplayName: "Operator",
			IsOperator: true, IsAdmin: true, IsCreator: true, CreatedAt: s.now(), UpdatedAt: s.now(),
		}
		err = db.CreateUser(operator)
	}
	if err != nil {
		return nil, err
	}
	s.operatorID = operator.ID
	return s, nil
}

func (s *Service) now() store.Time { return store.At(s.clock.Now()) }

// OperatorToken is the secret that has the admin grant until this server stops.
func (s *Service) OperatorToken() string { return s.operatorSecret }

// Operator is the principal on whose behalf the config file acts.
func (s *Service) Operator(ctx context.Context) (*access.Principal, error) {
	user, err := s.users.Get(ctx, s.operatorID)
	return &access.Principal{User: user}, err
}
