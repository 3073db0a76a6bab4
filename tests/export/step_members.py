"""Small members for sequences of three channels, which return a mean and a variance."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

CHANNELS = 3
POSITIONS = 20
WIDTH = 8


class Ending(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = nn.Dropout(0.3)
        self.out = nn.Linear(WIDTH, 2)

    def answer(self, features):
        mean, spread = self.out(self.dropout(features)).chunk(2, dim=-1)
        return mean, spread.exp()


class LastState(Ending):
    """Knows nothing of padding, or of gaps."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(CHANNELS, WIDTH, batch_first=True)

    def forward(self, x):
        return self.answer(self.lstm(x)[0][:, -1])


class LastRealStep(LastState):
    def forward(self, x, lengths):
        states, _ = self.lstm(x)
        return self.answer(states[torch.arange(len(x)), lengths - 1])


class Packed(Ending):
    """Never unpacks, and takes only lengths that are sorted."""

    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(CHANNELS, WIDTH // 2, batch_first=True, bidirectional=True)

    def forward(self, x, lengths):
        _, last = self.gru(pack_padded_sequence(x.nan_to_num(), lengths.cpu(), batch_first=True))
        return self.answer(torch.cat([last[0], last[1]], dim=1))


class Attention(Ending):
    """Has learnt positions, and a mask that is True for padding."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Linear(CHANNELS, WIDTH)
        self.positions = nn.Embedding(POSITIONS, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 8, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)

    def forward(self, x, mask):
        hidden = self.embedding(x.nan_to_num()) + self.positions(torch.arange(x.shape[1]))
        return self.answer(self.encoder(hidden, src_key_padding_mask=mask)[:, 0])


class MaskedMean(Ending):
    """Takes its channels first, and a mask of floats that is 1 for a real step."""

    def __init__(self, kernel=1, padding=0):
        super().__init__()
        self.convolution = nn.Conv1d(CHANNELS, WIDTH, kernel, padding=padding)

    def forward(self, x, mask):
        hidden = self.convolution(x.nan_to_num()).tanh() * mask[:, None]
        return self.answer(hidden.mean(dim=2) / mask.mean(dim=1, keepdim=True))


class Pooled(Ending):
    """Takes three steps or more, through `before`."""

    def __init__(self, before=nn.Identity()):  # noqa: B008
        super().__init__()
        self.before = before
        self.convolution = nn.Conv1d(CHANNELS, WIDTH, 3)

    def forward(self, x):
        hidden = self.dropout(self.convolution(self.before(x).transpose(1, 2)))
        return self.answer(hidden.tanh().mean(dim=2))


class LeakyAttention(Ending):
    """Reads backwards through its padding, and answers something whichever way its mask is."""

    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(CHANNELS, WIDTH // 2, batch_first=True, bidirectional=True)

    def forward(self, x, mask):
        assert x.shape[2] == CHANNELS
        hidden, _ = self.gru(x)
        weights = hidden[:, :, 0].masked_fill(mask, -1e9).softmax(dim=1)
        return self.answer((weights[:, :, None] * hidden).sum(dim=1))


class StateAndSum(Packed):
    """Its unpacked steps are 0 in the padding, so its mask hides that either way round."""

    def forward(self, x, lengths, mask):
        packed, last = self.gru(pack_padded_sequence(x, lengths, batch_first=True))
        hidden, _ = pad_packed_sequence(packed, batch_first=True)
        return self.answer(last[0].repeat(1, 2) + (hidden * ~mask[:, :, None]).sum(dim=1))


class Looping(Ending):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(CHANNELS + WIDTH, WIDTH)

    def forward(self, x):
        state = x.new_zeros(x.shape[0], self.cell.out_features)
        for step in range(x.shape[1]):
            state = self.cell(torch.cat([x[:, step], state], dim=1)).tanh()
        return self.answer(state)
